"""Replays a Mooncake trace against the paced server with a prefix cache, with tunegate and, if installed, AIPerf.

The server counts the tokens and the hits, and the kernel's receive times tell when each request left.
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

from harness import TOKENIZER, paced_server, run_client

from tunegate.load.summary import percentile
from tunegate.report.terminal import table

BLOCK, CACHE_BLOCK = 512, 16
CLIENTS = {
    "tunegate": ("tunegate bench --url {url} --model paced --trace {trace} --json", "stdout"),
    "aiperf": (
        "aiperf profile --url {url} --model paced --tokenizer {tokenizer} --endpoint-type completions --streaming "
        "--input-file {trace} --custom-dataset-type mooncake_trace --fixed-schedule --use-server-token-count "
        "--ui-type none --no-gpu-telemetry --no-server-metrics --artifact-dir .",
        "profile_export_aiperf.json",
    ),
}


def allowed_hit_rate(rows: list[dict]) -> float:
    """Worked out here, apart from the client."""
    seen, hits = set(), 0
    for row in rows:
        hits += min(row["input_length"], BLOCK * sum(block in seen for block in row["hash_ids"]))
        seen.update(row["hash_ids"])
    return hits / sum(row["input_length"] for row in rows)


def measure(name: str, trace: Path, rows: list[dict]) -> list[str]:
    template, result = CLIENTS[name]
    with paced_server(cache_block=CACHE_BLOCK) as url:
        run = run_client(name, template.format(url=url, trace=trace, tokenizer=TOKENIZER), url, result)
    server, arrivals = run.server, run.server["arrivals"]
    if not run.result or len(arrivals) != len(rows):
        return [name, f"failed after {len(arrivals):,}", *["-"] * 6, f"{run.peak_mb:.0f}"]
    if name == "tunegate":
        own = ("problems", "total_input_tokens", "prefix_hit_rate", "allowed_prefix_hit_rate", "p99_send_delay_ms")
        print("tunegate's own figures:", {key: run.result[key] for key in own})
    # The request that was earliest for its time is taken to be on time.
    offsets = sorted(arrived * 1000 - row["timestamp"] for arrived, row in zip(arrivals, rows, strict=True))
    delays = [offset - offsets[0] for offset in offsets]
    return [
        name,
        f"{len(arrivals):,}",
        f"{server['read_tokens']:,}",
        f"{server['cached_tokens'] / server['read_tokens']:.4f}",
        f"{sum(delay <= 10 for delay in delays) / len(delays):.1%}",
        f"{percentile(delays, 0.99):.1f}",
        f"{arrivals[0] - run.started:.1f}",
        f"{run.user_seconds + run.kernel_seconds:.1f}",
        f"{run.peak_mb:.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--speed", type=float, default=1)
    parser.add_argument("--window", type=float, nargs=2, default=[0, float("inf")], metavar="SECONDS")
    parser.add_argument("--clients", nargs="+", choices=CLIENTS, default=list(CLIENTS))
    options = parser.parse_args()
    start, end = options.window
    rows = [json.loads(line) for line in options.trace.read_text().splitlines()]
    rows = [row for row in rows if start <= row["timestamp"] / 1000 < end]
    # Both clients get the same file, with the window and the speed in it.
    rows = [row | {"timestamp": round((row["timestamp"] - rows[0]["timestamp"]) / options.speed)} for row in rows]
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.jsonl")
        trace.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        results = [measure(name, trace, rows) for name in options.clients if shutil.which(name)]
    truth = [f"{len(rows):,}", f"{sum(row['input_length'] for row in rows):,}", f"{allowed_hit_rate(rows):.4f}"]
    header = "client,requests,ids or words,hit rate,within 10 ms,p99 late ms,first request s,CPU s,peak MB"
    print(table(header.split(","), [["the trace", *truth, *["-"] * 5], *results]))


if __name__ == "__main__":
    main()
