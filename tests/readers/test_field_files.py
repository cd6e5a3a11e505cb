"""Files that people have published, saved in several ways."""

import csv
import shlex
import shutil
from pathlib import Path

import pytest

# By a file that the command names: its exit status, and what it prints.
FIELD = {
    "sglang-nothing-generated.jsonl": (3, "nothing was generated"),
    "sglang-nothing-generated-tuned.jsonl": (3, "nothing was generated"),
    "sglang-2025-concurrency-8.txt": (3, "max_concurrency 8 against 64"),
    "sglang-2025-concurrency-16-one.txt": (0, "Written"),
    "sglang-lost-requests.txt": (3, '"failed": 90'),
    "seconds-tuned.jsonl": (1, "Verdict: fail"),
    "burstiness-1.jsonl": (3, "burstiness 1 against 100"),
    "vllm-dp2.log": (0, '"kv_cache_tokens": 100000,\n  "peak_running_requests": 80'),
    "llamacpp-2026-08.log": (0, '"kv_cache_tokens": 8192'),
    "llamacpp-build-info.log": (0, "b8700-0a1b2c3d4"),
    "vllm-0.7-cuda-blocks.log": (0, '"kv_cache_tokens": 16000'),
    "sweep-two-workloads.csv": (0, "Choose 512"),
    "sweep-own-headings.csv": (2, "gpu, ubatch, tok_s, stddev"),
    "sweep-vllm-summary.json": (0, "Choose 8"),
    "llama-bench.jsonl": (0, "Choose 1024"),
    "model-by-name.jsonl": (0, "Verdict: pass"),
    "model-by-snapshot-one.json": (0, "Written"),
    **dict.fromkeys(("vllm-json-lines.log", "vllm.log.gz"), (0, '"peak_running_requests": 7')),
    **dict.fromkeys(("aiperf.json", "guidellm.json", "inference-perf.json"), (0, '"median_ttft_ms": 200.0')),
    **dict.fromkeys(
        ("sweep-markdown.md", "sweep-box.txt", "sweep-wide.tsv", "sweep-plus-minus.csv", "sweep-marked-default.csv"),
        (0, "Choose 1024: its worst loss is 3.85%"),
    ),
}


@pytest.mark.parametrize(("encoding", "ending"), [("utf-8", "\n"), ("utf-8-sig", " \r\n"), ("utf-16", "\r\n")])
def test_the_files_from_the_field(cli, data, encoding, ending):
    for path in (data / "field").glob("*.*"):
        shutil.copyfile(path, path.name)
        if path.suffix not in (".gz", ".py"):
            Path(path.name).write_bytes(path.read_text().replace("\n", ending).encode(encoding))
    with (data / "field/cases.tsv").open() as listing:
        rows = csv.reader(listing, delimiter="\t", quoting=csv.QUOTE_NONE)
        commands = [shlex.split(row[0])[1:] for row in rows if row[-1] == "files"]
    assert commands
    for command in commands:
        status, text = next(FIELD[word] for word in command if word in FIELD)
        result = cli(*command)
        assert (result.status, text in result.out + result.err) == (status, True), command
