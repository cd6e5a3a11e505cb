import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.fakes import ROOT


@pytest.mark.parametrize(
    ("engine", "programs", "count"), [("sglang", ["sglang"], 3), ("vllm", ["vllm", "vllm-router"], 21)]
)
def test_the_engines_parser_accepts_every_planned_command(engine_python, engine, programs, count):
    pytest_plan = [sys.executable, "-m", "pytest", "-q", "-m", "h100 or gb200 or gb300", "--tunegate-plan"]
    plan = subprocess.run(pytest_plan, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    commands = [
        [Path(word).name, *words[place + 1 :]]
        for words in map(shlex.split, re.findall(r"^  \w+(?: \(\w+\))?: (.*)", plan, re.MULTILINE))
        for place, word in enumerate(words)
        if Path(word).name in programs and "=" not in word
    ]
    mistyped = [*commands[0], "--no-such-flag"]
    done = engine_python(engine, "parse_commands.py", input=json.dumps([*commands, mistyped]), stdout=subprocess.PIPE)
    assert re.findall(r"VERDICT (\w+)", done.stdout) == ["accepted"] * count + ["rejected"]
