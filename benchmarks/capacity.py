"""`tunegate bench --capacity` against the paced server with a known queue."""

import argparse
import heapq
import random

from harness import paced_server, run_client

from tunegate.report.terminal import table

TTFT_MS, TPOT_MS, OUTPUT = 10, 5, 4


def share_within(rate: float, slots: int, longest_wait: float) -> float:
    """Of a million Poisson arrivals, at slots that take a fixed time."""
    draw, free_at, now, within = random.Random(0), [0.0] * slots, 0.0, 0
    for _ in range(10**6):
        now += draw.expovariate(rate)
        start = max(now, free_at[0])
        heapq.heapreplace(free_at, start + (TTFT_MS + (OUTPUT - 1) * TPOT_MS) / 1000)
        within += start - now <= longest_wait
    return within / 10**6


def true_capacity(slots: int, limit_ms: float) -> float:
    low, high = 0.0, slots * 1000 / (TTFT_MS + (OUTPUT - 1) * TPOT_MS)
    for _ in range(10):
        rate = (low + high) / 2
        low, high = (rate, high) if share_within(rate, slots, (limit_ms - TTFT_MS) / 1000) >= 0.9 else (low, rate)
    return (low + high) / 2


def search(url: str, limit_ms: float) -> dict:
    load = f"--input-len 16 --output-len {OUTPUT} --capacity --goodput ttft:{limit_ms}"
    return run_client("tunegate", f"tunegate bench --url {url} --model paced {load} --json", url).result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--slots", type=int, default=8)
    parser.add_argument("--limit-ms", type=float, default=30)
    options = parser.parse_args()
    truth = true_capacity(options.slots, options.limit_ms)
    with paced_server(ttft_ms=TTFT_MS, tpot_ms=TPOT_MS, slots=options.slots) as url:
        runs = [search(url, options.limit_ms) for _ in range(options.runs)]
        print("With a limit below the first token's time:", search(url, TTFT_MS / 2)["problems"])
    rows, close = [], 0
    for run in runs:
        if not run["valid"]:
            rows.append([run["problems"][0], "-", "-", "-"])
            continue
        rate, low, high = (run[f"max_request_rate{end}"] for end in ("", "_low", "_high"))
        close += abs(rate / truth - 1) <= 0.1
        rows.append([f"{rate:.1f}", f"{low:.1f} to {high:.1f}", f"{rate / truth - 1:+.1%}", f"{run['completed']:,}"])
    print(table(["max_request_rate", "90% interval", "error", "requests"], rows))
    print(f"The truth is {truth:.1f} requests a second. {close} of {len(runs)} runs are within 10% of it.")


if __name__ == "__main__":
    main()
