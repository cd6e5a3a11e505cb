"""An arm's arguments reach a server that a shell starts, or the arm is refused."""

import subprocess
from pathlib import Path

import pytest

from tests.support import fakes
from tunegate import Arm, TunegateError
from tunegate.engines import checks_of, engine_named

SCRIPTS = {"deaf.sh": "echo", "passes.sh": 'echo "$@"', "first.sh": "echo $1", "bare": "#!/usr/bin/env bash\necho"}


@pytest.fixture(autouse=True)
def _scripts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in SCRIPTS.items():
        Path(name).write_text(text)
        Path(name).chmod(0o755)


def printed_by(command, args):
    engine, arm = engine_named("custom"), Arm("custom", "m", args, command=command, env={"PORT": "{server.port}"})
    for check in checks_of(arm):
        check()
    return subprocess.check_output(engine.command(arm, None, ""), text=True).strip()


@pytest.mark.parametrize(
    "command",
    [
        "sh -c 'echo \"$@\"'",
        "sh -c 'echo \"$@\"' sh",
        'sh -c \'echo "$0" "$@"\'',
        "env A=1 bash -ec 'echo $1 $2'",
        "sh passes.sh",
        "nice -n 0 bash passes.sh",
        "bash -eo pipefail -c 'echo \"$@\"'",
    ],
)
def test_every_argument_arrives(command):
    assert printed_by(command, "--batch 8") == "--batch 8"


@pytest.mark.parametrize(
    ("command", "args"),
    [
        ("sh -c echo", "--batch 8"),
        ("sh -c echo", "--fast"),
        ("sh -c echo --fast", ""),
        ("env A=1 /bin/bash -lc echo name", "--fast"),
        ("sh -c 'echo $1'", "--batch 8"),
        ("sh deaf.sh", "--fast"),
        ("sh first.sh 80", "--fast"),
        ("./bare", "--fast"),
        ("bash -c -e echo", "--fast"),
        ("su me -c 'serve --port {server.port}'", "--fast"),
        ("flock lock --command 'cd engine && serve --port $PORT'", "--batch 8"),
        ("su me -c ./passes.sh", "--fast"),
        ("sudo -n su python-svc --command='{ serve; }'", "--fast"),
        ("runuser me --session-command serve", "--fast"),
        ("sg render 'serve --config a.yaml'", "--fast"),
        ("fish -lc 'serve --port {server.port}'", "--fast"),
        ("bash -c -o pipefail echo", "--fast"),
        ("nice -n 0 ./deaf.sh", "--fast"),
        ("bash -c 'source /dev/null && echo'", "--fast"),
        ("sh -c '. /dev/null; echo # no shift here'", "--fast"),
    ],
)
def test_a_script_that_drops_them_is_refused(command, args):
    with pytest.raises(TunegateError, match="would never reach the server"):
        printed_by(command, args)


def test_a_flag_of_the_server_is_not_taken_for_the_shells():
    assert printed_by("nice bash passes.sh -c 4096", "-ctk q8_0") == "-c 4096 -ctk q8_0"


@pytest.mark.parametrize("command", ["sh -c 'echo up'", "sh first.sh up"])
def test_a_script_needs_none_where_the_arm_has_none(command):
    assert printed_by(command, "") == "up"


def test_ab_refuses_before_it_launches(cli):
    command = f"sh -c '{fakes.ROOT}/tests/support/plain_server.py --port {{server.port}}'"
    result = cli("ab", "--command", command, "--tuned=--step-ms 60", "--output-len=2", "--launches=2")
    assert result.status == 2
    assert 'Put "$@"' in result.err


@pytest.mark.parametrize("command", ["echo script -c 'port = {server.port}'", "flock lock echo -c 4096"])
def test_a_flag_of_the_server_is_not_taken_for_a_launchers(command):
    assert printed_by(command, "--fast").endswith("--fast")


def test_the_advised_script_passes_them_through_such_a_launcher():
    Path("whole.sh").write_text('exec flock lock -c "echo $*"')
    assert printed_by("sh whole.sh", "--batch 8") == "--batch 8"
