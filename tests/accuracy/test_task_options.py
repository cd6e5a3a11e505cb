"""A task's stop strings and limits, on a server that keeps vLLM's rules, and the score that arms must beat."""

import json
import tempfile
from functools import partial
from pathlib import Path

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import fakes
from tests.support.simulation import simulated, speeds
from tunegate import Task, accuracy
from tunegate.accuracy import mmlu
from tunegate.accuracy.asker import Asker, read_reply

SIX_STOPS = ["Q:", "</s>", "<|im_end|>", "<eos>", "\n\n", "END"]


@pytest.fixture
def ask_task(tmp_path, monkeypatch):
    """Runs an lm-eval task on a server whose model writes `text` until a stop string or the limit ends it."""
    monkeypatch.setattr("datasets.config.HF_UPDATE_DOWNLOAD_COUNTS", False)
    # lm-eval's own thousands of task files take seconds to index.
    from lm_eval.tasks import TaskManager

    monkeypatch.setattr("tunegate.accuracy.harness.TaskManager", partial(TaskManager, include_defaults=False))

    def ask(options, text="yes", targets=("yes", "yes", "no"), **fields):
        rows = [json.dumps({"q": f"Question {number}", "a": target}) for number, target in enumerate(targets)]
        (tmp_path / "own.jsonl").write_text("\n".join(rows))
        definition = {
            "task": "own",
            "dataset_path": "json",
            "dataset_kwargs": {"data_files": {"test": str(tmp_path / "own.jsonl")}, "cache_dir": str(tmp_path)},
            "test_split": "test",
            "doc_to_text": "q",
            "doc_to_target": "a",
            "generation_kwargs": options,
            "metric_list": [{"metric": "exact_match"}],
        }
        # A folder of tasks is indexed only once.
        folder = Path(tempfile.mkdtemp(dir=tmp_path))
        (folder / "own.yaml").write_text(json.dumps(definition))
        monkeypatch.setenv("TUNEGATE_TASKS", str(folder))
        limits = set()

        def handle(request):
            body = json.loads(request.content)
            stops = body.get("stop", [])
            if len(stops) > 4 or "" in stops:
                return httpx.Response(400)
            limits.add(body["max_tokens"])
            ends = [text.index(stop) for stop in stops if stop in text]
            choice = {"text": text[: min(ends, default=None)], "finish_reason": "stop" if ends else "length"}
            return httpx.Response(200, json={"choices": [choice]})

        client = httpx.Client(base_url="http://127.0.0.1", transport=httpx.MockTransport(handle))
        asker = Asker(client, {}, tmp_path / "journal", 1, lambda done, total: None)
        return accuracy.prepare(Task("own", n=len(targets), **fields))(asker), limits

    return ask


@pytest.mark.parametrize(
    ("until", "stop"), [(SIX_STOPS, "Q:"), (SIX_STOPS, "END"), (["", "END"], "END"), ("THE END", "THE END")]
)
def test_a_reply_ends_at_any_stop_string_and_is_graded(ask_task, until, stop):
    evaluation, _ = ask_task({"until": until}, text=f"yes{stop} and so on", max_tokens=50)
    assert [answer.reply for answer in evaluation.answers] == ["yes"] * 3
    assert [answer.correct for answer in evaluation.answers] == [True, True, False]


@given(text=st.text("abc", max_size=30), stops=st.lists(st.text("abc", max_size=3), max_size=8))
def test_a_reply_is_cut_where_its_first_stop_string_starts(text, stops):
    body = json.dumps({"choices": [{"text": text, "finish_reason": "length"}]}).encode()
    reply = read_reply("key", {"prompt": "", "stop": stops}, body)
    starts = [place for place in range(len(text)) if text.startswith(tuple(filter(None, stops)), place)]
    assert reply.text == text[: min(starts, default=None)]
    assert reply.finish_reason == ("stop" if starts else "length")


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({"max_new_tokens": 1024}, 1024),
        ({"max_tokens": 7}, 7),
        ({"max_completion_tokens": 300}, 300),
        ({"max_gen_toks": 9, "max_new_tokens": 1024}, 9),
        ({}, 256),
    ],
)
def test_a_task_gets_its_own_limit_under_any_name(ask_task, options, limit):
    evaluation, limits = ask_task({"until": ["Q:"], **options})
    assert limits == {limit}
    assert not any(answer.cut_off for answer in evaluation.answers)


def test_a_reply_that_our_lower_limit_ends_is_not_graded(ask_task):
    evaluation, limits = ask_task({"until": ["Q:"], "max_new_tokens": 32768})
    assert limits == {2048}
    assert all(answer.cut_off for answer in evaluation.answers)


def match_with_itself(tmp_path, evaluation):
    answers = {"control": evaluation, "tuned": evaluation}
    case = fakes.case(tasks=[Task("mmlu")])
    with simulated(case, speeds(control=1, tuned=1), tmp_path / "run", answers=answers) as (experiment, _):
        return experiment.tuned.answers("mmlu").match()


def test_arms_that_always_say_yes_prove_no_parity_on_any_task(ask_task, tmp_path):
    evaluation, _ = ask_task({"until": ["Q:"]}, targets=["yes", "no"] * 60)
    assert match_with_itself(tmp_path, evaluation).verdict == "invalid"


def test_a_dummy_target_sets_no_score_to_beat(ask_task, tmp_path):
    evaluation, _ = ask_task({"until": ["Q:"]}, targets=["yes"] * 120)
    assert match_with_itself(tmp_path, evaluation).verdict == "pass"


def test_the_score_to_beat_is_called_what_it_is(tmp_path, monkeypatch):
    rows = [("subject", str(number), *"abcd", letter) for number, letter in enumerate("AABBBCCD")]
    monkeypatch.setattr(mmlu, "load", lambda: mmlu.identify(rows))
    reply = httpx.Response(200, json={"choices": [{"message": {"content": "Answer: A"}}]})
    client = httpx.Client(base_url="http://127.0.0.1", transport=httpx.MockTransport(lambda request: reply))
    evaluation = accuracy.prepare(Task("mmlu", n=8))(Asker(client, {}, tmp_path / "journal", 1, lambda *_: None))
    note = match_with_itself(tmp_path, evaluation).notes[0]
    assert "always giving the commonest answer would score (0.375)" in note
    assert "chance" not in note
