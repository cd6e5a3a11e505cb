"""What is fuzzed. Each target takes any bytes, and raises only if a reader has crashed or broken a promise."""

import json
import math
import os
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from tunegate import TunegateError, Workload
from tunegate.accuracy.asker import read_reply
from tunegate.accuracy.letters import likeliest_letter, stated_letter
from tunegate.cli.output import to_json
from tunegate.engines import read_any_log
from tunegate.errors import InputError
from tunegate.load.job import Job, Result, Timing
from tunegate.load.stream import StreamReader
from tunegate.load.summary import summarise
from tunegate.readers.logs import failure_cause
from tunegate.readers.results import read_results
from tunegate.readers.results.shapes import shape_differences

JOB = Job(url="", model="m", workload=Workload(input_len=5, output_len=8, num_prompts=1))


@contextmanager
def as_file(data):
    with os.fdopen(os.memfd_create("fuzz"), "wb") as file:
        file.write(data)
        file.flush()
        yield Path(f"/proc/self/fd/{file.fileno()}")


def stream(data):
    whole, in_pieces = _read([data]), _read([data[start : start + 61] for start in range(0, len(data), 61)])
    assert (bool(whole.error), whole.output_tokens) == (bool(in_pieces.error), in_pieces.output_tokens)
    found = summarise(JOB, [Result(timings=[in_pieces], started=0, cpu_share=0, mean_lag=0, worst_lag=0)])
    assert all(0 <= value < math.inf for value in found.metrics.values())
    assert found.problems or (found.metrics["total_output_tokens"] == 8 and "median_ttft_ms" in found.metrics)


def _read(chunks):
    reader = StreamReader(Timing(5, 8))
    for stamp, chunk in enumerate(chunks, 1):
        reader.feed(chunk, stamp)
    reader.end(len(chunks) + 1)
    reader.timing.ended = len(chunks) + 1
    return reader.timing


def logs(data):
    with as_file(data) as path, suppress(InputError):
        summary = read_any_log(path)
        assert not (summary and any("log rule" in note for note in summary.notes))
        json.loads(to_json([summary, failure_cause(path)]))


def results(data):
    with as_file(data) as path, suppress(TunegateError):
        for result in read_results(path):
            assert all(0 <= value < math.inf for value in result.measurement.metrics.values())
            assert shape_differences(result.workload, result.workload) == []
            json.loads(to_json([result.measurement.summary(), result.workload]))


def answers(data):
    assert stated_letter(data.decode(errors="replace")) in (None, *"ABCD")
    for request in ({"messages": []}, {"logprobs": 20}):
        with suppress(TunegateError):
            reply = read_reply("key", request, data)
            assert msgspec.json.decode(msgspec.json.encode(reply), type=type(reply)) == reply
            assert likeliest_letter(reply.distribution) in (None, *"ABCD")


_EVENTS = [
    {"choices": [{"delta": {"role": "assistant", "content": ""}}]},
    {"choices": [{"text": ""}]},
    {"choices": [{"text": "a b"}], "usage": {"prompt_tokens": 5, "completion_tokens": 2}},
    {"choices": [{"delta": {"reasoning_content": "c", "tool_calls": [1]}}], "timings": {"cache_n": 1}},
    {"choices": [{"text": "", "finish_reason": {"type": "length"}}], "error": None},
    {"usage": {"prompt_tokens": 5, "completion_tokens": 8, "completion_tokens_details": {"reasoning_tokens": 1}}},
]
_STREAM = "".join(f"data: {json.dumps(event)}\n\n" for event in _EVENTS) + "data: [DONE]\n\n"
_LOGPROBS = [{"top_logprobs": [{" A": -0.1}]}, {"content": [{"top_logprobs": [{"token": "B", "logprob": -1}]}]}]

SEEDS = {
    stream: [
        _STREAM,
        'event: error\r\ndata: {"error": {"message": "full"}}\r\n\r\n',
        "data: {\ndata: }\n",
    ],
    logs: [
        "server_args=ServerArgs(a='b', api_key='k', c=[1, 2.5], d={'e': <F.G: 1>}, h=I(j=None))\n"
        "max_total_num_tokens=10, k=1\nDecode batch. #running-req: 2, \nfired up and ready\nValueError: no\n",
        "vLLM API server version 0.1\nnon-default args: {'block_size': 16}\nLLM engine (v0.1) with config: a=1\n"
        "KV cache size: 1,024 tokens\n# GPU blocks: 4, \nRunning: 3 reqs\n\x1b[0mApplication startup complete\n",
        "build: 1 (a) with cc\nsystem_info: n_threads = 2 (n_threads_batch = 2)\nllama_context: n_ctx = 8\n"
        "initializing slots, n_slots = 4, n_ctx_slot = 2\nnew slot, n_ctx = 2\nK (f16): 1, V (f16): 1\n"
        "launch_slot id  0 | processing task\nslot release: id  0\nserver is listening on\n",
        '█ version 0.1\nusage: vllm\n  File "a/sglang/b.py"\nerror while loading: it\n',
    ],
    results: [
        '{"completed": 2, "failed": 0, "num_prompts": 2, "output_throughput": 1.5, "total_input_tokens": 8, '
        '"median_ttft_ms": 3, "errors": [""], "problems": [], "model_id": "a/b", "request_rate": "inf"}\n',
        "num_prompts=10\n== Serving Benchmark Result ==\nSuccessful requests: 10\nTotal generated tokens: 5\n"
        "Maximum request concurrency: 4\nOutput token throughput (tok/s): 1.00\nMedian TTFT (ms): 1\n" + "=" * 50,
        '[{"completed": 1, "output_throughput": 1, "total_output_tokens": 1, "max_concurrency": 1}]',
    ],
    answers: [
        "<think>Answer: A?</think>**Final Answer**\n\n$\\boxed{\\text{B}}$ or C. Wait, the answer is (d).",
        "A. one\nAnswer: <|begin_of_box|>B<|end_of_box|>",
        json.dumps({"choices": [{"message": {"content": [{"type": "text", "text": "A"}]}, "finish_reason": "stop"}]}),
        *(json.dumps({"choices": [{"text": "A", "logprobs": logprobs}]}) for logprobs in _LOGPROBS),
    ],
}
