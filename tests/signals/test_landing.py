"""An interruption can land anywhere, also where Python loses it or a library is left holding a lock."""

import signal
import sys

import pytest

from tests.signals import scenario
from tunegate.system import signals

PROGRAM = """
import asyncio, signal, sys, time, httpx
from tunegate.system import children, signals
from tunegate.cli.ending import run_to_status

signals.REPEAT_SECONDS = 0.2

def interrupt():
    signal.raise_signal(int(sys.argv[2]))

def interrupt_as_a_lock_is_taken():
    def watch(frame, event, function):
        if event == "c_return" and function.__qualname__ == "lock.acquire":
            sys.setprofile(None)
            interrupt()
    sys.setprofile(watch)

def polling_a_child():
    with children.Child(["sleep", "600"], grace=1) as child:
        interrupt_as_a_lock_is_taken()
        child.poll()

def asking_a_server():
    with httpx.Client(trust_env=False) as client:
        client._transport._pool._optional_thread_lock.__enter__()
        interrupt()

def in_a_finaliser():
    type("Dropped", (), {"__del__": lambda self: interrupt()})()
    time.sleep(600)

def in_a_finaliser_at_the_end():
    type("Dropped", (), {"__del__": lambda self: interrupt()})()

def in_a_coroutine_that_blocks():
    async def block():
        interrupt()
        time.sleep(600)
    signals.REPEAT_SECONDS = 600
    asyncio.run(block())

def before_a_slow_cleanup():
    with children.Child(["sleep", "600"], grace=1, cleanup=["sh", "-c", "sleep 1; touch cleaned"]):
        interrupt()

def stubborn_and_without_its_warden(cleanup):
    stubborn = ["sh", "-c", "trap '' TERM; sleep 60 & wait"]
    child = children.Child(stubborn, grace=1, cleanup=["sh", "-c", f"{cleanup}; sleep 1; touch cleaned"])
    while len(child.pids()) < 2:
        time.sleep(0.05)
    child._warden.kill()
    return child

def after_a_warden_was_killed():
    with stubborn_and_without_its_warden("true"):
        interrupt()

def while_orphans_are_ended():
    with stubborn_and_without_its_warden("mkdir signalled && kill $PPID") as child:
        child.wait()

sys.exit(run_to_status(globals()[sys.argv[1]], []))
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    "moment",
    ["polling_a_child", "asking_a_server", "in_a_finaliser", "in_a_finaliser_at_the_end", "in_a_coroutine_that_blocks"],
)
def test_one_signal_ends_a_command_wherever_it_lands(tmp_path, moment, number):
    with scenario.start([sys.executable, "-c", PROGRAM, moment, str(number.value)], tmp_path) as process:
        try:
            assert process.wait(20) == 130
        finally:
            process.kill()
    assert scenario.nothing_is_left()


@pytest.mark.parametrize("moment", ["before_a_slow_cleanup", "after_a_warden_was_killed", "while_orphans_are_ended"])
def test_a_slow_cleanup_is_waited_for(tmp_path, moment):
    with scenario.start([sys.executable, "-c", PROGRAM, moment, "15"], tmp_path) as process:
        assert process.wait(60) == 130
    assert (tmp_path / "cleaned").exists()
    assert scenario.nothing_is_left()


def test_nothing_is_repeated_once_the_run_has_ended():
    numbers = [*scenario.SIGNALS[:3], signal.SIGALRM]
    before = list(map(signal.getsignal, numbers))
    with pytest.raises(KeyboardInterrupt), signals.as_interruptions(*numbers[:3]):
        signal.raise_signal(signal.SIGTERM)
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)
    assert list(map(signal.getsignal, numbers)) == before


STREAMING = """
import pkgutil, signal, sys
from tunegate.cli import main

owner, name, number, *sys.argv[1:] = sys.argv[1:]
owner = pkgutil.resolve_name(owner)
usual = getattr(owner, name)

def interrupted_once(*args, **named):
    setattr(owner, name, usual)
    signal.raise_signal(int(number))
    return usual(*args, **named)

setattr(owner, name, interrupted_once)
main()
"""


@pytest.mark.parametrize("number", scenario.SIGNALS[:3])
@pytest.mark.parametrize(
    "place", ["connection:Connection data_received", "stream:StreamReader feed", "messages:Conversation ask"]
)
def test_one_signal_ends_a_load_wherever_it_lands(tmp_path, recorder, place, number):
    load = ["--input-len=16", "--output-len=4", "--num-prompts=50", "--max-concurrency=2", "--processes=1"]
    argv = [sys.executable, "-c", STREAMING, *f"tunegate.load.{place}".split(), str(number.value)]
    with scenario.start([*argv, *recorder.args, *load], tmp_path) as process:
        assert process.wait(60) == 130
    assert len(recorder.requests) < 10
