"""Builds from a repository that asks for a password, served by git's own HTTP backend."""

import base64
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.engines.test_builds import QUICK, git_in
from tests.support import fakes
from tunegate.builds import git
from tunegate.system import site

SECRET = "correct-horse-battery"


class Backend(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        if login not in (f"me:{SECRET}@/1", f"{SECRET}:"):
            self.wfile.write(b'HTTP/1.0 401 Unauthorized\r\nWWW-Authenticate: Basic realm="git"\r\n\r\n')
            return
        path, _, query = self.path.partition("?")
        request = {"REQUEST_METHOD": self.command, "PATH_INFO": path, "QUERY_STRING": query}
        request |= {name: self.headers.get(header, "") for name, header in HEADERS.items()}
        env = os.environ | request | {"GIT_PROJECT_ROOT": self.server.root, "GIT_HTTP_EXPORT_ALL": "1"}
        answer = subprocess.check_output(["git", "http-backend"], input=body, env=env)
        self.wfile.write(b"HTTP/1.0 200 OK\r\n" + answer)

    def do_POST(self):
        self.do_GET()


HEADERS = {"CONTENT_TYPE": "Content-Type", "GIT_PROTOCOL": "Git-Protocol", "HTTP_CONTENT_ENCODING": "Content-Encoding"}


@pytest.fixture
def host(tmp_path, monkeypatch):
    """It serves `engine`, whose program lies in a submodule, at the tag v1."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("tunegate.builds.git.pinned", git.pinned.__wrapped__)
    for name in ("part", "engine"):
        git_in(tmp_path, "init", "-q", name)
        git_in(tmp_path / name, "config", "uploadpack.allowFilter", "true")
    (tmp_path / "part/run").write_text(f'#!/bin/sh\nexec {fakes.ENGINE} "$@"\n')
    git_in(tmp_path / "part", "add", "run")
    git_in(tmp_path / "part", "commit", "-qm", "first")
    git_in(tmp_path / "engine", "-c", "protocol.file.allow=always", "submodule", "-q", "add", "../part")
    git_in(tmp_path / "engine", "commit", "-qm", "first")
    git_in(tmp_path / "engine", "tag", "v1")
    with HTTPServer(("127.0.0.1", 0), Backend) as server:
        server.root = str(tmp_path)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("login", [f"me:{SECRET}%40%2F1", SECRET])
def test_a_password_or_token_is_used_and_stored_nowhere(cli, host, tmp_path, login):
    (script := tmp_path / "build.sh").write_text(
        '#!/bin/sh -e\ngit -C "$1" fetch\ninstall -D "$1/part/run" "$2/bin/llama-server"\n'
    )
    script.chmod(0o755)
    build = f"git:http://{login}@{host}/engine@v1 {script}"
    result = cli("ab", *QUICK, f"--control-install={build}", f"--tuned-install={fakes.ENGINE}", "--launches=2")
    assert len(fakes.starts()) == 4, result.err
    assert SECRET not in result.out + result.err
    for path in (*site.cache().rglob("*"), *tmp_path.glob("runs/**/*")):
        assert SECRET not in str(path)
        assert path.is_dir() or SECRET.encode() not in path.read_bytes(), path


@given(st.text(min_size=1, max_size=20), st.text(max_size=20))
def test_no_character_keeps_a_password_in_an_address(user, password):
    login = f"{quote(user, safe='')}:{quote(password, safe='@:')}"
    assert git.located(f"https://{login}@host/a@b.git") == "https://host/a@b.git"


@pytest.mark.parametrize("address", ["git@host:engine.git", "ssh://git@host/engine", "https://me@host/engine"])
def test_a_users_name_stays(address):
    assert git.located(address) == address
