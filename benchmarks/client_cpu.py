"""The client's CPU time at 1024 streams, in turns with an earlier commit's and with the least that is possible."""

import argparse
import subprocess
import tempfile
from pathlib import Path
from statistics import median

from clients import CLIENTS, INPUT, OUTPUT, TPOT_MS, TTFT_MS
from harness import ClientRun, paced_server, run_client

from tunegate.report.terminal import table

STREAMS = 1024
HERE = Path(__file__).absolute().parent


def row(name: str, runs: list[ClientRun], reference: list[ClientRun]) -> list[str]:
    totals = [[run.user_seconds + run.kernel_seconds for run in each] for each in (runs, reference)]
    shares = [own / other for own, other in zip(*totals, strict=True)]
    return [
        name,
        f"{median(totals[0]):.2f}",
        f"{median(run.user_seconds for run in runs):.2f}",
        f"{median(run.kernel_seconds for run in runs):.2f}",
        f"{median(shares):.0%} ({min(shares):.0%} to {max(shares):.0%})",
        *(
            f"{median(run.result[metric] for run in runs):.3f}" if runs[0].result else "-"
            for metric in ("median_ttft_ms", "median_tpot_ms", "output_throughput")
        ),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as earlier, paced_server(ttft_ms=TTFT_MS, tpot_ms=TPOT_MS) as url:
        archive = subprocess.check_output(["git", "archive", options.commit, "src"], cwd=HERE.parent)
        subprocess.run(["tar", "-x", "-C", earlier], input=archive, check=True)
        bench = CLIENTS["tunegate"][1].format(url=url, n=STREAMS, input=INPUT, output=OUTPUT)
        drain = f"python {HERE / 'drain_client.py'} {url.rpartition(':')[2]} {STREAMS} {OUTPUT}"
        clients = {
            options.commit: (bench, {"PYTHONPATH": f"{earlier}/src"}),
            "this checkout": (bench, {}),
            "reading alone": (drain, {}),
        }
        runs = {name: [] for name in clients}
        for _ in range(options.rounds):
            for name, (line, env) in clients.items():
                runs[name].append(run_client("tunegate", line, url, env=env))
    header = ["client", "CPU s", "user", "kernel", f"of {options.commit}", "TTFT ms", "TPOT ms", "tok/s"]
    print(table(header, [row(name, each, runs[options.commit]) for name, each in runs.items()]))


if __name__ == "__main__":
    main()
