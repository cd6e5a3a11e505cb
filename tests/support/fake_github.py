"""A stand-in for the parts of GitHub's REST API that the gate uses, with its paging and size limits."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

BOT = {"login": "github-actions[bot]"}
PERMISSIONS = {"maintainer": "write", "triager": "read"}
SCOPES = {"actions": "actions", "compare": "contents", "issues": "pull-requests", "pulls": "pull-requests"}
SCOPES |= {"commits": "statuses", "statuses": "statuses"}


class FakeGitHub(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.sha, self.draft, self.state, self.fork = "a" * 40, False, "open", False
        self.labels, self.comments, self.files, self.refusals = [], [], [], []
        self.statuses, self.events = {}, []
        self.base_sha, self.merge_base = "b" * 40, "c" * 40
        self.jobs = {}  # by the id of their run
        self.faults = []
        self.tokens = {}  # the permissions of those that are limited
        self._seconds = 0

    @classmethod
    @contextmanager
    def running(cls):
        with cls() as server:
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            try:
                yield server
            finally:
                server.shutdown()

    def _now(self):
        return f"2026-03-01T00:{self._seconds // 60:02}:{self._seconds % 60:02}Z"

    def happen(self, action, label=None, by="maintainer"):
        """Does what the action says to the labels, a second after the last one, and gives its event."""
        self._seconds += 1
        event = {"action": action, "sender": {"login": by}}
        if label:
            (self.labels.append if action == "labeled" else self.labels.remove)(label)
            event["label"] = {"name": label}
            self.events.append({"event": action, "label": {"name": label}, "created_at": self._now()})
        return event | {"pull_request": self.pull()}

    def fail(self, request, fault, times=1):
        """Spoils the requests that match. `fault` is a status, "dropped", or "answer lost" after the work is done."""
        self.faults += [(request, fault)] * times

    def allows(self, token, method, path):
        scope = SCOPES.get(path.removeprefix("/repos/org/repo/").partition("/")[0])
        if token not in self.tokens or scope is None:
            return True
        return self.tokens[token].get(scope) in ("write", "read" if method == "GET" else "write")

    def fault_for(self, request):
        for pattern, fault in self.faults:
            if re.search(pattern, request):
                self.faults.remove((pattern, fault))
                return fault
        return None

    def pull(self):
        return {
            "number": 7,
            "state": self.state,
            "draft": self.draft,
            "labels": [{"name": name} for name in self.labels],
            "head": {"sha": self.sha, "repo": {"full_name": "someone/fork" if self.fork else "org/repo"}},
            "base": {"sha": self.base_sha},
            "updated_at": self._now(),
        }

    def status(self, tier, sha=None):
        latest = next(each for each in self.statuses[sha or self.sha] if each["context"] == f"tunegate/{tier}")
        return f"{latest['state']}: {latest['description']}"

    def answer(self, method, path, body):
        if len(body.get("body", "")) > 65536 or len(body.get("description", "")) > 140:
            return 422, {"message": "Validation Failed"}
        match [method, *path.removeprefix("/repos/org/repo/").split("/")]:
            case ["GET", "pulls", "7"]:
                return 200, self.pull()
            case ["GET", "pulls", "7", "files"]:
                return 200, self.files[:3000]
            case ["GET", "compare", commits] if re.fullmatch(r"\w{40}\.\.\.\w{40}", commits):
                return 200, {"merge_base_commit": {"sha": self.merge_base}}
            case ["GET", "collaborators", user, "permission"] if user in PERMISSIONS:
                return 200, {"permission": PERMISSIONS[user]}
            case ["DELETE", "issues", "7", "labels", name] if unquote(name) in self.labels:
                self.labels.remove(unquote(name))
                return 200, {}
            case ["GET", "commits", sha, "statuses"]:
                return 200, self.statuses.get(sha, [])
            case ["GET", "commits", sha, "status"]:
                latest = {status["context"]: status for status in reversed(self.statuses.get(sha, []))}
                return 200, {"statuses": list(latest.values())}
            case ["GET", "issues", "7", "events"]:
                return 200, self.events
            case ["GET", "actions", "runs"]:
                return 200, {"workflow_runs": [{"id": int(run)} for run in self.jobs]}
            case ["GET", "actions", "runs", run, "jobs"]:
                return 200, {"jobs": self.jobs.get(run, [])}
            case ["POST", "statuses", sha]:
                self.statuses.setdefault(sha, []).insert(0, body | {"creator": BOT})
                return 201, {}
            case ["GET", "issues", "7", "comments"]:
                return 200, self.comments
            case ["POST", "issues", "7", "comments"]:
                self.comments.append(body | {"id": len(self.comments), "user": BOT})
                return 201, {}
            case ["PATCH", "issues", "comments", number]:
                self.comments[int(number)] |= body
                return 200, {}
        return 404, {"message": "Not Found"}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def handle_any(self):
        url, headers = urlsplit(self.path), {}
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        fault = self.server.fault_for(f"{self.command} {url.path}")
        if not self.server.allows(self.headers["Authorization"].removeprefix("Bearer "), self.command, url.path):
            fault = 403
        if fault == "answer lost":
            self.server.answer(self.command, url.path, body)
        if fault in ("dropped", "answer lost"):
            return
        if fault:
            status, document = fault, {"message": "Refused"}
        elif self.server.refusals:
            (status, headers), document = self.server.refusals.pop(), {}
        else:
            status, document = self.server.answer(self.command, url.path, body)
        if isinstance(document, list):
            query = {name: int(values[0]) for name, values in parse_qs(url.query).items()}
            size, page = min(100, query.get("per_page", 30)), query.get("page", 1)
            if len(document) > size * page:
                headers["Link"] = f'<{self.server.url}{url.path}?per_page={size}&page={page + 1}>; rel="next"'
            document = document[size * (page - 1) : size * page]
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    do_GET = do_POST = do_PATCH = do_DELETE = handle_any
