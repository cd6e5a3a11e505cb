"""A model reads its BOS before a task's text prompt, wherever it keeps that token."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support import fakes
from tunegate import Arm, Task
from tunegate.experiment.arms import Experiment

BOS, TURN = 2, 5


class Server(ThreadingHTTPServer):
    """A byte is a token. `bos_from` is the tokenizer, the template or nowhere."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.bos_from, self.tokenize_status, self.prompts = "nowhere", 200, []

    def tokens(self, request):
        if "messages" in request:
            turns = [token for message in request["messages"] for token in (TURN, *message["content"].encode())]
            return turns if self.bos_from == "nowhere" else [BOS, *turns]
        if isinstance(request["prompt"], list):
            return request["prompt"]
        adds_bos = self.bos_from == "tokenizer" and request.get("add_special_tokens", True)
        return [BOS] * adds_bos + list(request["prompt"].encode())


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, document):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def do_GET(self):
        self.reply(200 if self.path == "/version" else 404, {"version": "0.32.0"})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        tokens = self.server.tokens(request)
        if self.path == "/tokenize":
            return self.reply(self.server.tokenize_status, {"tokens": tokens})
        if "logprobs" in request:
            self.server.prompts.append(tokens)
        return self.reply(200, {"choices": [{"text": "A", "logprobs": {"top_logprobs": [{"A": -0.1}]}}]})


@pytest.fixture
def server():
    with Server() as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


def probe_drift(real_loop, server):
    arm = Arm("vllm", "m", url=f"http://127.0.0.1:{server.server_port}")
    case = fakes.case(arms={"control": arm, "tuned": arm}, workloads={}, tasks=[Task("drift")], same_against_same=True)
    return Experiment(real_loop(case)).tuned.answers("drift").agree("control")


def drift_prompts():
    lines = (fakes.ROOT / "src/tunegate/accuracy/drift_prompts.txt").read_text().splitlines()
    return [list(line.encode()) for line in lines] * 2


@pytest.mark.parametrize(("bos_from", "start"), [("template", [BOS]), ("tokenizer", [BOS]), ("nowhere", [])])
def test_a_model_reads_its_bos_exactly_once(real_loop, server, bos_from, start):
    server.bos_from = bos_from
    assert probe_drift(real_loop, server).verdict == "pass"
    assert sorted(server.prompts) == sorted([*start, *prompt] for prompt in drift_prompts())


@pytest.mark.parametrize("status", [404, 422, 501])
def test_a_server_without_a_tokeniser_gets_text(real_loop, server, status):
    server.tokenize_status = status
    assert probe_drift(real_loop, server).verdict == "pass"
    assert sorted(server.prompts) == sorted(drift_prompts())


def test_bos_is_not_dropped_because_the_server_stumbled(real_loop, server):
    server.bos_from, server.tokenize_status = "template", 503
    assert probe_drift(real_loop, server).verdict == "invalid"
    assert server.prompts == []
