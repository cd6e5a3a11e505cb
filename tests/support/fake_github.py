"""A stand-in for the parts of GitHub's REST API that the gate uses, with its paging and size limits."""

import json
import re
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

BOT = {"login": "github-actions[bot]"}
PERMISSIONS = {"maintainer": "write", "triager": "read"}


class FakeGitHub(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.sha, self.draft, self.state, self.fork = "a" * 40, False, "open", False
        self.labels, self.comments, self.files, self.refusals = [], [], [], []
        self.statuses = {}

    def pull(self):
        return {
            "number": 7,
            "state": self.state,
            "draft": self.draft,
            "labels": [{"name": name} for name in self.labels],
            "head": {"sha": self.sha, "repo": {"full_name": "someone/fork" if self.fork else "org/repo"}},
            "base": {"sha": "b" * 40},
        }

    def status(self, tier):
        latest = next(each for each in self.statuses[self.sha] if each["context"] == f"tunegate/{tier}")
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
                return 200, {"merge_base_commit": {"sha": "c" * 40}}
            case ["GET", "collaborators", user, "permission"] if user in PERMISSIONS:
                return 200, {"permission": PERMISSIONS[user]}
            case ["DELETE", "issues", "7", "labels", name] if unquote(name) in self.labels:
                self.labels.remove(unquote(name))
                return 200, {}
            case ["GET", "commits", sha, "statuses"]:
                return 200, self.statuses.get(sha, [])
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
        if self.server.refusals:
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
