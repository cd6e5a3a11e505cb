"""`tunegate init`: a starter suite in another repository."""

import json
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import distribution
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from jinja2 import Environment, StrictUndefined
from typer import Argument, Option

from tunegate.cli import launching as shared
from tunegate.engines import engine_named
from tunegate.gate.config import WORD
from tunegate.model.cases import Arm, Hardware
from tunegate.model.fields import require
from tunegate.studies.sizing import Sizing, sized
from tunegate.system.files import write_atomically
from tunegate.system.redaction import HIDDEN, redact, redact_text

_STARTER = Path(__file__).parents[1] / "starter"
_TUNED_ARGS = "perf_tests/tuned-args.txt"
_GATE_FILES = ("gate.toml", "install-tunegate.sh", "keep-history.sh", "propose-baselines.sh")
_REQUIREMENTS = "ci/tunegate-requirements.txt"
_EXAMPLE_ARGS = "--threads 1 --ctx-size 2048"


def command(
    folder: Annotated[Path, Argument(help="The repository's root.")] = Path(),
    engine: shared.EngineName = None,
    model: shared.Model = None,
    program: shared.Command = "",
    hardware: shared.HardwareName = "cpu",
    gpus: shared.Gpus = None,
    args: shared.SharedArgs = "",
    env: shared.SharedEnv = None,
    control: shared.ControlArgs = "",
    tuned: shared.TunedArgs = "",
    tuned_env: shared.OwnEnv = None,
    workflows: Annotated[bool, Option("--workflows", help="Add the run-ci label gate.")] = False,
    checkout: Annotated[bool, Option("--checkout", help="The repository is an engine: compare two commits.")] = False,
) -> None:
    """Write a suite for your engine, model and hardware, or else a small example. No file is overwritten."""
    require(folder.is_dir() or not folder.exists(), f"{folder} is not a folder.")
    require(
        not (checkout and (control or tuned or tuned_env)), "--checkout compares two builds, so it takes --args alone."
    )
    require(
        re.match(WORD, hardware.lower()),
        f"--hardware takes a word of letters and digits, such as cpu, h100 or rtx4090, not {hardware!r}.",
    )
    setup = shared.Setup(args, env, engine, model, program, hardware.lower(), gpus)
    where, secrets = setup.where, _Secrets()
    is_own = any((engine, model, program, where.gpus, args, env, control, tuned, tuned_env))
    if is_own:
        arm = setup.arm()
        arm = replace(arm, args=[*engine_named(arm.engine).spread_over(where.gpus), *arm.args])
        sizing = sized(
            [replace(arm, args=[*arm.args, *replace(arm, args=own).args]) for own in (control, tuned)], where
        )
        print(*sizing.reasons)
        tests, tuning = _own_suite(
            arm,
            where,
            sizing,
            control,
            replace(arm, args=tuned, env=shared.variables_in(tuned_env)),
            secrets,
            checkout=checkout,
        )
    elif checkout:
        arm = setup.arm(_EXAMPLE_ARGS)
        sizing = replace(sized([arm], where), reasons=[])
        tests, tuning = _own_suite(arm, where, sizing, "", replace(arm, args=()), secrets, checkout=True)
    else:
        tests, tuning = _starter("defaults.py"), _starter("tuned-args.txt")
    if checkout:
        files = {"perf_tests/test_tunegate_checkout.py": tests, "ci/build-engine.sh": _starter("build-engine.sh")}
    else:
        files = {"perf_tests/test_tunegate_defaults.py": tests, _TUNED_ARGS: tuning}
    if workflows:
        files |= _gate_files(where, checkout=checkout)
    _write_new(folder, files)
    print(f"\nNext: pytest -m {where.name} perf_tests")
    if not checkout:
        print(f"Then: tunegate baseline refresh -m {where.name}")
    for variable, place in secrets.places.items():
        print(f"No secret was written. Before you run it, set {variable} to the one in: {place}")
    print(f"If it skips, `tunegate doctor -m {where.name}` says why. Add runs/ to your .gitignore.")
    if checkout:
        print("First set TUNEGATE_INSTALL_BASE and TUNEGATE_INSTALL_HEAD to two builds by ci/build-engine.sh.")
    elif is_own and not (control or tuned or tuned_env):
        print(f"The two arms are the same until you put your tuning's arguments in {_TUNED_ARGS}.")
    if workflows and not _origin():
        print(f"The workflows install tunegate from {_REQUIREMENTS}: put the address of your copy there.")


def _starter(name: str) -> str:
    return (_STARTER / name).read_text()


class _Secrets:
    """The files are for committing, so a variable stands in each secret's place."""

    def __init__(self) -> None:
        self.places: dict[str, str] = {}  # by variable: the words around its secret
        self._by_word: dict[str, str] = {}

    def taken_from(self, words: Sequence[str]) -> list[str]:
        safe_words: list[str] = []
        for word, safe in zip(words, redact(words), strict=True):
            require(
                word.count(".port}") == safe.count(".port}"),
                f"A secret cannot be told from the command around it, in: {safe}. Leave it out, and export it instead.",
            )
            if safe != word and word not in self._by_word:
                flag = safe_words[-1:] if safe == HIDDEN else []
                self._by_word[word] = self._with_variables(safe, " ".join([*flag, safe]))
            safe_words.append(self._by_word.get(word, word))
        return safe_words

    def _with_variables(self, word: str, place: str) -> str:
        while HIDDEN in word:
            variable = "ENGINE_SECRET" + (f"_{len(self.places) + 1}" if self.places else "")
            self.places[variable] = place
            word = word.replace(HIDDEN, f"${{{variable}}}", 1)
        return word


def _own_suite(
    arm: Arm, hardware: Hardware, sizing: Sizing, control: str, tuning: Arm, secrets: _Secrets, *, checkout: bool
) -> tuple[str, str]:
    """The tests, and the text of tuned-args.txt. `tuning` has what only the tuned arm gets."""
    control_words, tuned_words = replace(arm, args=control).args, tuning.args
    for name, value in redact({**arm.env, **tuning.env}).items():
        require(
            HIDDEN not in value, f"{name} looks like a secret, and these files are for committing. Export it instead."
        )
    given = {"model": [arm.model], "args": arm.args, "command": arm.command, "control": control_words}
    safe = {name: secrets.taken_from(words) for name, words in (given | {"tuned": tuned_words}).items()}
    environment = Environment(undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    environment.filters |= {"literal": _literal, "words": lambda words: _literal(shlex.join(words))}
    tests = environment.from_string(_starter("own.py.jinja")).render(
        engine=arm.engine,
        **safe,
        env=arm.env,
        tuned_env=tuning.env,
        secrets=list(secrets.places),
        hardware=hardware,
        sizing=sizing,
        checkout=checkout,
        is_untuned=control_words == tuned_words and not (checkout or tuning.env),
    )
    return tests, f"{shlex.join(safe['tuned'])}\n"


def _literal(text: object) -> str:
    """As Python source."""
    return json.dumps(text, ensure_ascii=False)


def _gate_files(hardware: Hardware, *, checkout: bool) -> dict[str, str]:
    files = {f".github/workflows/{path.name}": path.read_text() for path in sorted(_STARTER.glob("*.yml"))}
    files |= {f"ci/{name}": _starter(name) for name in _GATE_FILES}
    files[_REQUIREMENTS] = f"tunegate[cpu] @ {_origin() or 'git+https://HOST/OWNER/tunegate@COMMIT'}\n"
    settings = files["ci/gate.toml"]
    if checkout:
        settings = settings.replace("# build = ", "build = ").replace(f'"{_TUNED_ARGS}"', "")
    if hardware.name != "cpu":
        runners = f'runners = {{ {hardware.name} = ["self-hosted", "{hardware.name}"] }}\n'
        settings = settings.partition("runners = ")[0] + runners
    return files | {"ci/gate.toml": settings}


def _write_new(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        path = folder / name
        if path.exists() or path.is_symlink():
            print(f"kept  {path}")
        else:
            write_atomically(path, text)
            if text.startswith("#!"):
                path.chmod(0o755)
            print(f"wrote {path}")


def _origin() -> str | None:
    """Where this tunegate was installed from, if a runner could install it from there too."""
    installed = json.loads(distribution("tunegate").read_text("direct_url.json") or "{}")
    url = urlsplit(installed.get("url", ""))
    is_public = not url.username and redact_text(url.geturl()) == url.geturl()
    if url.scheme == "https" and is_public and "vcs_info" in installed:
        return f"git+{installed['url']}@{installed['vcs_info']['commit_id']}"
    return None
