"""Servers that are as particular as `transformers serve`. gpu_tests/ has the real one."""

import pytest

from tests.support import fakes
from tunegate import Arm
from tunegate.experiment.arms import Experiment

COMMAND = f"{fakes.ROOT / 'tests/support/plain_server.py'} --port {{server.port}}"


@pytest.fixture
def launched(real_loop):
    def launch(model, args):
        case = fakes.case(arms={"tuned": Arm("custom", model, args, command=COMMAND)}, ready_timeout=20)
        return Experiment(real_loop(case)).tuned

    return launch


def test_ignore_eos_is_left_out_where_it_is_refused(launched):
    assert launched("plain", "--refuses-ignore-eos")["load"].measures("completed", at_least=2)


def test_replies_that_then_end_early_are_invalid(launched):
    claim = launched("plain", "--refuses-ignore-eos --ends-after 2")["load"].measures("completed")
    assert claim.verdict == "invalid"
    assert "2 of 4 tokens" in claim.notes[0]


def test_a_healthy_server_that_cannot_list_its_models_is_ready(launched):
    assert launched("plain", "--lists")["load"].measures("completed", at_least=2)


@pytest.mark.parametrize("cached", ["other/one", "other/one other/two"])
def test_the_model_that_was_given_is_not_swapped_for_one_in_the_servers_cache(launched, cached):
    arm = launched("own/model", f"--name own/model --lists {cached}")
    assert arm["load"].measures("completed", at_least=2)
    assert arm.logs("asked for own/model")
    assert arm.never_logs("asked for other")


def test_a_model_that_is_served_under_another_name_is_found(launched):
    assert launched("own/model", "--name alias")["load"].measures("completed", at_least=2)


def test_a_name_that_is_refused_comes_with_the_remedy(launched):
    claim = launched("unnamed", "--lists")["load"].measures("completed")
    assert claim.verdict == "invalid"
    assert "it asked for the model unnamed; --model gives another name" in claim.notes[0]
