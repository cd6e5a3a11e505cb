"""`tunegate ab`, with no option of traffic, on each fault of the toy engines. They sleep, so several run at once."""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SUPPORT = Path(__file__).absolute().parents[1] / "tests/support"
PLAIN = ["bad-batch", "bad-long", "loops", "no-tool-parser", "tail", "freeze", "leak", "sampler", "no-reuse", "serial"]
SUBTLE = ["stale-prefix", "padded-batch", "dirty-pages", "lax-draft", "hot-sampler"]
TOOL = {"type": "function", "function": {"name": "trains", "parameters": {"type": "object"}}}


def judged(tuned):
    command = f"{SUPPORT / 'subtly_faulty_engine.py'} --port {{server.port}}"
    ab = [sys.executable, "-m", "tunegate", "ab", "--command", command, "--tuned", tuned]
    with tempfile.TemporaryDirectory() as folder:
        if "tool" in tuned:
            request = {"messages": [{"role": "user", "content": "Trains?"}], "max_tokens": 16, "tools": [TOOL]}
            Path(folder, "tools.jsonl").write_text(json.dumps(request))
            ab += ["--prompts", "tools.jsonl"]
        env = os.environ | {"TUNEGATE_LOCKS": f"{folder}/locks", "TUNEGATE_RUNS": folder}
        printed = subprocess.run(ab, cwd=folder, env=env, capture_output=True, text=True).stdout
    lead = [line for line in printed.partition("\n\n")[0].splitlines() if not line.startswith(("Next:", "ab: Loads"))]
    return "\n  ".join([tuned, *lead])


if __name__ == "__main__":
    with ThreadPoolExecutor(3) as pool:
        for text in pool.map(judged, ["--numerics 1", *(f"--fault {fault}" for fault in PLAIN + SUBTLE)]):
            print(text, flush=True)
