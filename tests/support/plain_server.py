#!/usr/bin/env python3
"""An OpenAI-compatible server that is none of the engines: no /health, no metrics, and a model name of its own."""

import argparse
import json
import os
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

parser = argparse.ArgumentParser()
parser.add_argument("--port", type=int)
parser.add_argument("--name", default="plain")
parser.add_argument("--step-ms", type=float, default=2)
parser.add_argument("--chat-only", action="store_true")
parser.add_argument("--loads-for", type=float, default=0)
parser.add_argument("--strict", action="store_true")
parser.add_argument("--probe")
parser.add_argument("--refuses-ignore-eos", action="store_true")
parser.add_argument("--ends-after", type=int, help="Its replies end by themselves after so many tokens.")
parser.add_argument("--lists", nargs="*", help="A cache of models, which it serves too. With none, the listing fails.")
options = parser.parse_args()
started, seen = time.monotonic(), set()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b""):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        if options.strict and self.path == "/health":
            return self.reply(401)
        if options.lists is not None and self.path == "/health":
            return self.reply(200)
        if options.lists == []:
            return self.reply(500)
        models = [{"id": name} for name in options.lists or [options.name]]
        listing = json.dumps({"data": models, "version": "1.2", "step_ms": options.step_ms})
        return self.reply(200 if self.path == "/v1/models" else 404, listing.encode())

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/forget":
            seen.clear()
            return self.reply(200)
        request = json.loads(body)
        is_served = request["model"] in (options.name, *(options.lists or ()))
        if not is_served or (options.chat_only and "messages" not in request):
            return self.reply(404)
        if options.lists:
            print(f"asked for {request['model']}", flush=True)
        if options.refuses_ignore_eos and "ignore_eos" in request:
            return self.reply(422, b'{"detail": "Unexpected fields in the request: {\'ignore_eos\'}"}')
        if options.strict and not (request.get("stream") and self.headers["X-Team"]):
            return self.reply(400)
        if time.monotonic() < started + options.loads_for:
            return self.reply(503)
        self.reply(200)
        written = min(request["max_tokens"], options.ends_after or request["max_tokens"])
        for _ in range(written):
            time.sleep(options.step_ms / 1000)
            self.wfile.write(b'data: {"choices": [{"text": "x"}]}\n\n')
        prompt = request.get("prompt") or request["messages"][0]["content"]
        count = len(prompt.split() if isinstance(prompt, str) else prompt)
        usage = {"prompt_tokens": count, "completion_tokens": written}
        if str(prompt) in seen:
            usage["prompt_tokens_details"] = {"cached_tokens": count - 1}
        seen.add(str(prompt))
        return self.wfile.write(b"data: %b\n\ndata: [DONE]\n\n" % json.dumps({"usage": usage}).encode())


print(f"plain 1.2 serves as process {os.getpid()}", flush=True)
ThreadingHTTPServer(("127.0.0.1", options.port), Handler).serve_forever()
