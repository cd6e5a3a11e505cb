import json
import resource
import ssl
import subprocess
import sys
import threading
import time

import pytest

from tests.support.recorder import work_problems
from tunegate import Workload
from tunegate.load import natural
from tunegate.load.job import Job, Result, Timing
from tunegate.load.summary import summarise

LOAD = Workload(input_len=16, output_len=4, num_prompts=1)
TEXT_AS_A_RING = f"{natural.text_of(LOAD)}\n\n".encode() * 2


@pytest.fixture
def server(recorder):
    recorder.args += ["--input-len", "16", "--output-len", "4", "--num-prompts", "10"]
    return recorder


def test_natural_prompts_are_cut_from_the_text_in_the_servers_tokens(cli, server):
    assert work_problems(cli(*server.args, "--prompt-kind", "natural", "--processes", "2")) == []
    sent = [request["prompt"] for request in server.requests if request["path"] == "/v1/completions"]
    assert len(sent) >= 10
    assert all((len(prompt), prompt[0]) == (16, 1) and bytes(prompt[1:]) in TEXT_AS_A_RING for prompt in sent)


@pytest.mark.parametrize("more", [[], ["--endpoint", "chat"], ["--processes", "2"], ["--request-rate", "200"]])
def test_the_work_asked_for_is_sent_and_counted(cli, server, more):
    result = cli(*server.args, "--warmup", "2", "--api-key", "k", "--goodput", "ttft:60000", *more)
    found = result.json()
    assert work_problems(result) == []
    assert (found["completed"], found["total_input_tokens"], found["total_output_tokens"]) == (10, 160, 40)
    assert found["request_goodput"] == found["request_throughput"]
    assert (found["median_tpot_ms"], "at once" in found["warnings"][0]) == (None, True)
    assert len({json.dumps(request) for request in server.requests}) == 12
    assert {request["key"] for request in server.requests} == {"Bearer k"}


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda usage: None, "without usage"),
        (lambda usage: usage | {"completion_tokens": 2}, "context length"),
        (lambda usage: usage | {"prompt_tokens": 8}, "wrong prompt length"),
        (lambda usage: usage | {"prompt_tokens_details": {"cached_tokens": 15}}, "prefix cache"),
    ],
)
def test_other_work_is_invalid(cli, server, change, problem):
    server.usage = change
    result = cli(*server.args)
    assert (result.status, result.json()["valid"], problem in work_problems(result)[0]) == (3, False, True)


def test_refusing_requests_does_not_look_fast(cli, server):
    server.before = lambda handler: len(server.requests) > 3 and (handler.send_error(429) or "done")
    assert "7 of 10 requests failed: HTTP 429" in work_problems(cli(*server.args, "--max-concurrency", "1"))[0]


def test_a_stall_fails_the_request(cli, server):
    server.before = lambda handler: time.sleep(3) or "done"
    assert "stalled" in work_problems(cli(*server.args, "--timeout", "0.2"))[0]


def test_the_server_sees_the_whole_concurrency_under_a_low_file_limit(server):
    together = threading.Barrier(150, timeout=60)
    server.before = lambda handler: together.wait()

    def bench(hard):
        command = [sys.executable, "-m", "tunegate", *server.args, "--num-prompts", "150"]
        limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (100, hard))}
        return subprocess.run(command, capture_output=True, text=True, **limit)

    assert "hard limit is 100" in bench(100).stderr
    assert json.loads(bench(1000).stdout)["completed"] == 150


def test_prompts_from_a_file(cli, server, tmp_path):
    path = tmp_path / "prompts.jsonl"
    path.write_text('{"prompt": "a \\"b\\"", "output_len": 7}\n\n{"prompt": "c"}\n{"text": "d"}\n', "utf-16")
    assert cli(*server.args, "--prompts", path, "--num-prompts", "2").json()["total_output_tokens"] == 11
    assert {request["prompt"] for request in server.requests} == {'a "b"', "c"}
    assert "line 4" in cli(*server.args, "--prompts", path).err


@pytest.mark.parametrize(("cpu", "lag", "valid"), [(0.5, 0.001, True), (0.95, 0.001, False), (0.5, 0.05, False)])
def test_metrics_and_the_clients_own_limits(cpu, lag, valid):
    timing = Timing(16, 4, sent=10, first_token=10.2, last_token=12, ended=12.3, input_tokens=16, output_tokens=4)
    result = Result(timings=[timing], started=10, cpu_share=cpu, mean_lag=lag, worst_lag=lag)
    found = summarise(Job(url="", model="m", workload=LOAD), [result]).summary()
    names = ("output_throughput", "median_ttft_ms", "median_tpot_ms", "median_e2el_ms")
    assert [found[name] for name in names] == pytest.approx([2, 200, 600, 2000])
    assert found["valid"] is valid


@pytest.mark.parametrize(
    ("path", "more", "sent_to"),
    [
        ("/v1/", [], "/v1/completions"),
        ("/team/llm", [], "/team/llm/v1/completions"),
        ("/v1/chat/completions", [], "/v1/chat/completions"),
        ("/v3/chat/completions", [], "/v3/chat/completions"),
        ("/v1/completions", ["--endpoint=chat"], "/v1/chat/completions"),
    ],
)
def test_a_url_may_name_its_endpoint(cli, server, path, more, sent_to):
    assert work_problems(cli(*server.args, "--url", server.args[2] + path, *more)) == []
    assert {(each["path"], "messages" in each) for each in server.requests} == {(sent_to, "chat" in sent_to)}


def test_headers_are_sent(cli, server):
    seen = set()
    server.before = lambda handler: seen.add((handler.headers["X-Route"], *handler.headers.get_all("Authorization")))
    cli(*server.args, "--api-key=k", "--header", "X-Route: a=b", "-H", "authorization=Basic c")
    assert seen == {("a=b", "Basic c")}
    assert cli(*server.args, "--header", "X-Route: a\r\nHost: b").status == 2


def test_goodput_limits_are_applied(cli, server):
    server.before = lambda handler: time.sleep(0.01)
    assert cli(*server.args, "--goodput", "ttft:5").json()["request_goodput"] == 0


@pytest.mark.parametrize(
    ("status", "headers", "body", "words"),
    [
        (308, {"Location": "/elsewhere"}, b"", "redirects to /elsewhere"),
        (403, {}, b"", "--header"),
        (404, {}, b"", "/v1/completions, for the model m"),
        (400, {}, b'{"error": "expected a string, found an array"}', "--text-prompts"),
        (200, {"Content-Encoding": "gzip"}, b"\x1f\x8b", "compressed with gzip"),
        (200, {}, b'{\n"choices": [{"text": "x"}]}', "did not stream"),
    ],
)
@pytest.mark.parametrize("warmup", ["0", "1"])
def test_a_server_that_does_not_serve_is_explained(cli, server, status, headers, body, words, warmup):
    def answer(handler):
        handler.send_response(status)
        for name, value in headers.items():
            handler.send_header(name, value)
        handler.end_headers()
        handler.wfile.write(body)
        return "done"

    server.before = answer
    result = cli(*server.args, "--warmup", warmup)
    assert (result.status, result.json()["warnings"], words in work_problems(result)[0]) == (3, [], True)


@pytest.mark.parametrize("model", [[], ["--model=m"]])
def test_an_untrusted_certificate_has_its_remedy(cli, server, tmp_path, model):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=test -keyout key -out cert"
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    server.socket = context.wrap_socket(server.socket, server_side=True)
    result = cli("bench", "--url", server.args[2].replace("http", "https"), *model, *server.args[5:])
    assert "SSL_CERT_FILE" in result.json()["problems"][0]


def test_a_long_load_prints_progress_to_a_log_file(cli, server, monkeypatch):
    monkeypatch.setattr("tunegate.cli.bench._SECONDS_TO_A_LINE", 0)
    monkeypatch.setattr("tunegate.cli.bench._share_a_stream", lambda: False)
    assert "load, " in cli(*server.args, "--processes=2").err


def test_a_price_gives_the_cost_of_a_million_tokens(cli, server):
    found = cli(*server.args, "--price=1.8", "--gpus=2").json()
    assert found["cost_per_million_tokens"] == pytest.approx(1000 / found["output_throughput"])
