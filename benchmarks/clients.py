"""Each installed load generator against a server with known timings. `make bench` runs it."""

import argparse
import shutil

from harness import TOKENIZER, paced_server, run_client

from tunegate.report.terminal import table

TTFT_MS, TPOT_MS, INPUT, OUTPUT = 100, 25, 128, 400
GAPS = ("p99_itl_ms", "max_itl_ms")  # each is shown beside the server's own

Figures = tuple[float, float, float]  # output tok/s, median TTFT and median TPOT


def flat(found: dict) -> Figures:
    return found["output_throughput"], found["median_ttft_ms"], found["median_tpot_ms"]


def aiperf(found: dict) -> Figures:
    return (
        found["output_token_throughput"]["avg"],
        found["time_to_first_token"]["p50"],
        found["inter_token_latency"]["p50"],
    )


def guidellm(found: dict) -> Figures:
    metrics = {name: each.get("successful") for name, each in found["benchmarks"][0]["metrics"].items() if each}
    latencies = (metrics[name]["median"] for name in ("time_to_first_token_ms", "inter_token_latency_ms"))
    return metrics["output_tokens_per_second"]["mean"], *latencies


# The program that shows a client to be installed, its command, its result file, and how to read that.
CLIENTS = {
    "tunegate": (
        "tunegate",
        "tunegate bench --url {url} --model paced --input-len {input} --output-len {output} --num-prompts {n} --json",
        "stdout",
        flat,
    ),
    "vllm bench serve": (
        "vllm",
        "vllm bench serve --base-url {url} --model paced --tokenizer {tokenizer} --dataset-name random --disable-tqdm "
        "--random-input-len {input} --random-output-len {output} --num-prompts {n} --save-result --result-filename r",
        "r",
        flat,
    ),
    "SGLang": (
        "sglang",
        "python -m sglang.benchmark.server_traffic --backend vllm --base-url {url} --model {tokenizer} --disable-tqdm "
        "--dataset-name random-ids --random-range-ratio 1 --random-input-len {input} --random-output-len {output} "
        "--num-prompts {n} --warmup-requests 0 --output-file r",
        "r",
        flat,
    ),
    "AIPerf": (
        "aiperf",
        "aiperf profile --url {url} --model paced --tokenizer {tokenizer} --endpoint-type completions --streaming "
        "--isl {input} --osl {output} --concurrency {n} --request-count {n} --use-server-token-count --ui-type none "
        "--no-gpu-telemetry --no-server-metrics --artifact-dir .",
        "profile_export_aiperf.json",
        aiperf,
    ),
    "GuideLLM": (
        "guidellm",
        "guidellm run --backend kind=openai_http,target={url},model=paced --tokenizer kind=hf_auto,model={tokenizer} "
        "--profile kind=concurrent,streams={n} --constraint kind=max_requests,count={n} --disable-console "
        "--data kind=synthetic_text,prompt_tokens={input},output_tokens={output} --output kind=json,path=r.json",
        "r.json",
        guidellm,
    ),
}
CLIENTS["SGLang --rust-client"] = ("sglang", CLIENTS["SGLang"][1] + " --rust-client", "r", flat)


def measure(name: str, url: str, streams: int) -> list[str]:
    program, template, result, read = CLIENTS[name]
    line = template.format(url=url, n=streams, input=INPUT, output=OUTPUT, tokenizer=TOKENIZER)
    run = run_client(program, line, url, result)
    if not (found := run.result):
        return [name, str(streams), "failed", *["-"] * 9]
    throughput, ttft, tpot = read(found)
    truth = streams * OUTPUT / (TTFT_MS + (OUTPUT - 1) * TPOT_MS) * 1000
    return [
        name + " (says invalid)" * (found.get("valid") is False),
        str(streams),
        f"{throughput:,.0f}",
        f"{throughput / truth:.2%}",
        f"{ttft:.1f}",
        f"{tpot:.3f}",
        *(f"{found[gap]:.2f} of {run.server[gap]:.2f}" if gap in found else "-" for gap in GAPS),
        f"{run.server['arrivals'][0] - run.started:.2f}",
        f"{run.user_seconds + run.kernel_seconds:.1f}",
        f"{run.peak_mb:.0f}",
        f"{run.server['mean_late_ms']:.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, nargs="+", default=[80, 1024])
    parser.add_argument("--clients", nargs="+", choices=CLIENTS, default=list(CLIENTS))
    options = parser.parse_args()
    installed = [name for name in options.clients if shutil.which(CLIENTS[name][0])]
    with paced_server(ttft_ms=TTFT_MS, tpot_ms=TPOT_MS) as url:
        rows = [measure(name, url, streams) for streams in options.streams for name in installed]
    header = (
        "client,streams,tok/s,of the truth,TTFT ms,TPOT ms,p99 gap,max gap,first request s,CPU s,peak MB,server late ms"
    )
    print(table(header.split(","), rows))
    print(f"Not installed: {', '.join(sorted({*options.clients} - {*installed})) or 'none'}")


if __name__ == "__main__":
    main()
