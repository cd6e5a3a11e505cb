import json
import subprocess
import sys

from tunegate.store.runs import Run

ANSWER = {"type": "object", "properties": {"answer": {"enum": ["yes", "no"]}}, "required": ["answer"]}
SCHEMA = {"name": "answer", "schema": ANSWER | {"additionalProperties": False}}
TOOL = {"type": "function", "function": {"name": "reply", "parameters": ANSWER}}


def test_llamacpp_ends_a_reply_where_its_grammar_ends(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNEGATE_RUNS", str(tmp_path))
    requests = {
        "Is ice hot?": {"response_format": {"type": "json_schema", "json_schema": SCHEMA}, "max_tokens": 200},
        "Which trains leave Oslo?": {"tools": [TOOL], "tool_choice": "required", "max_tokens": 16},
    }
    lines = [json.dumps({"messages": [{"role": "user", "content": text}], **rest}) for text, rest in requests.items()]
    (tmp_path / "requests.jsonl").write_text("\n".join(lines))
    options = ["--same", "--launches=2", "--args=--threads 1", "--prompts=requests.jsonl", "--warmup=0", "--json"]
    options.append("--rig=turns")  # no speed is asserted, so the check for waits is saved
    ab = subprocess.run([sys.executable, "-m", "tunegate", "ab", *options], cwd=tmp_path, stdout=subprocess.PIPE)
    launches = Run.open(tmp_path / json.loads(ab.stdout)["run"]).case("ab").launches()
    counted = [launch for launch in launches if not launch.setback]
    assert [launch.all_problems() for launch in counted] == [[]] * 4
    assert max(launch.measurements["load"].metrics["total_output_tokens"] for launch in counted) < 100
