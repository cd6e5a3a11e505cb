"""The server that `tunegate bench` is pointed at: its address, its headers, and the untimed questions put to it."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal
from urllib.parse import urlsplit

from tunegate.errors import InputError, InvalidError
from tunegate.load.checks import certificate_remedy
from tunegate.load.job import Job, Tokenised
from tunegate.model.fields import fits_a_header, is_http_url
from tunegate.model.workloads import Workload
from tunegate.system import redaction

if TYPE_CHECKING:
    import httpx

_ADDRESS = re.compile(r"(?P<url>.*?)(?P<v1>/v1)?(?P<chat>/chat)?(?P<completions>/completions)?")


@dataclass(frozen=True)
class Target:
    url: str
    api_root: str
    endpoint: Literal["auto", "completions", "chat"]  # the one that the URL names
    api_key: str | None
    headers: dict[str, str]

    @classmethod
    def parse(cls, url: str, api_key: str | None, headers: dict[str, str]) -> "Target":
        if api_key and not fits_a_header(api_key):
            raise InputError("The API key holds a line break or another character that a header cannot carry.")
        address = _ADDRESS.fullmatch(_checked(url.strip()).rstrip("/"))
        assert address
        is_whole_path = address["completions"] and not address["v1"]
        redaction.learn([api_key])
        redaction.learn_from(env=headers)
        return cls(
            url=address["url"],
            api_root="" if is_whole_path else "/v1",
            endpoint="chat" if address["chat"] else "completions" if address["completions"] else "auto",
            api_key=api_key,
            headers=headers,
        )

    def _client(self) -> "httpx.Client":
        from tunegate.load.client import client_for  # late, so that a plain run starts at once

        return client_for(self.url, self.api_key, timeout=30, headers=self.headers)

    def tokenised(self, model: str, workload: Workload) -> Tokenised:
        from tunegate.load import natural

        with self._client() as client:
            return natural.tokenise(client, model, natural.text_of(workload))

    def refuse_too_long(self, job: Job) -> None:
        from tunegate.load.context import refuse_too_long

        with self._client() as client:
            refuse_too_long(job, client)

    def first_model(self) -> str:
        import httpx

        try:
            with self._client() as client:
                reply = client.get(f"{self.api_root}/models")
        except httpx.HTTPError as error:
            raise InvalidError(f"cannot connect to {self.url}: {error}{certificate_remedy(str(error))}") from error
        try:
            return str(reply.json()["data"][0]["id"])
        except (ValueError, LookupError, TypeError) as error:
            remedy = "Check the URL, or give --model"
            if reply.status_code in (401, 403):
                remedy = "Check --api-key, or send a --header"
            elif reply.has_redirect_location:
                remedy = f"It redirects to {reply.headers['Location']}"
            raise InputError(f"{reply.url} named no model (HTTP {reply.status_code}). {remedy}.") from error


def _checked(url: str) -> str:
    if not is_http_url(url) or urlsplit(url).query or urlsplit(url).username is not None:
        raise InputError("--url must look like http://127.0.0.1:8000, with no query and no user name.")
    return url
