"""Passwords and tokens in the addresses of repositories. They stay in memory, since git stores an address as given."""

import os
import re
from urllib.parse import unquote

from tunegate.system import redaction

_WITH_LOGIN = re.compile(r"(?P<scheme>https?://)(?P<login>[^/]*)@(?P<host>[^/@]*)(?P<path>.*)", re.IGNORECASE)
_HELPER = """!f() { printf 'username=%s\\npassword=%s\\n' "$_TUNEGATE_GIT_USER" "$_TUNEGATE_GIT_PASSWORD"; }; f"""

_given: dict[str, re.Match[str]] = {}  # by the address without its login


def taken_out_of(address: str) -> str:
    """The address without its secret, which `environment` then hands to git."""
    parts = _WITH_LOGIN.fullmatch(address)
    if not parts:
        return address
    bare = parts.expand(r"\g<scheme>\g<host>\g<path>")
    if redaction.HIDDEN in parts["login"]:  # as a record has it
        return bare
    if ":" not in parts["login"] and not redaction.holds_secret("", address):
        return address
    redaction.learn([parts["login"].split(":", 1)[-1]])
    _given[bare] = parts
    return bare


def environment(repository: str) -> dict[str, str]:
    """For git, and for a build that may call it. The login covers the host, and so the submodules there."""
    env = dict(os.environ)
    if not (parts := _given.get(repository)):
        return env
    origin = parts["scheme"] + parts["host"]
    user, has_password, password = parts["login"].partition(":")
    if has_password:
        env |= {"_TUNEGATE_GIT_USER": unquote(user), "_TUNEGATE_GIT_PASSWORD": unquote(password)}
        # The empty one turns off the user's own helpers, which might store the password.
        settings = [(f"credential.{origin}.helper", ""), (f"credential.{origin}.helper", _HELPER)]
    else:
        # A token, or a long name whose password the user's own helper has. git tries both.
        settings = [(f"url.{parts['scheme']}{user}@{parts['host']}/.insteadOf", f"{origin}/")]
    count = env.get("GIT_CONFIG_COUNT", "")
    for number, (key, value) in enumerate(settings, int(count) if count.isdecimal() else 0):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        env["GIT_CONFIG_COUNT"] = str(number + 1)
    return env
