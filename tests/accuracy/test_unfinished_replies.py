import httpx
import pytest

from tests.support import fakes
from tests.support.simulation import baseline_of, simulated, speeds
from tunegate import Task, accuracy
from tunegate.accuracy import mmlu
from tunegate.accuracy.asker import Asker
from tunegate.errors import InvalidError
from tunegate.model.records import Answer, Evaluation
from tunegate.store.records import write_record


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    """Asks 9 questions whose answer is A. The first three replies are as given."""
    monkeypatch.setattr(mmlu, "load", lambda: mmlu.identify([("s", f"{n}", *"abcd", "A") for n in range(9)]))
    prepared = accuracy.prepare(Task("mmlu", n=9))

    def ask(text, reason):
        replies = iter([(text, reason)] * 3 + [("Answer: A", "stop")] * 6)

        def handle(request):
            content, finish = next(replies)
            return httpx.Response(200, json={"choices": [{"message": {"content": content}, "finish_reason": finish}]})

        client = httpx.Client(base_url="http://127.0.0.1", transport=httpx.MockTransport(handle))
        return prepared(Asker(client, {}, tmp_path / "journal", 1, lambda done, total: None))

    return ask


@pytest.mark.parametrize("reason", ["abort", {"type": "abort"}, "error", "cancelled"])
def test_aborted_replies_are_invalid_and_are_asked_again(evaluate, reason):
    with pytest.raises(InvalidError, match="3 of 9 requests were aborted"):
        evaluate("Let me weigh", reason)
    assert [answer.choice for answer in evaluate("Answer: B", "stop").answers] == [*"BBBAAAAAA"]


@pytest.mark.parametrize("text", ["The answer is B. But wait", "Answer: A", None])
def test_replies_that_were_cut_off_are_not_graded(evaluate, text):
    found = evaluate(text, "length")
    assert [(answer.cut_off, answer.choice) for answer in found.answers[:4]] == [(True, None)] * 3 + [(False, "A")]
    assert found.accuracy == 1


def answers(cut_off=0, wrong=0):
    marks = "-" * cut_off + "0" * wrong + "1" * (200 - cut_off - wrong)
    listed = [
        Answer(id=str(n), correct=mark == "1", choice=None if mark == "-" else "A", cut_off=mark == "-", expected="A")
        for n, mark in enumerate(marks)
    ]
    return Evaluation(protocol="p", chance=0.25, answers=listed)


CASE = fakes.case(tasks=[Task("mmlu")])
SPEEDS = speeds(control=1, tuned=1)


@pytest.mark.parametrize(
    ("control", "tuned", "verdict", "words"),
    [
        (answers(), answers(), "pass", "0 were lost"),
        (answers(), answers(wrong=30), "fail", "30 were lost"),
        (answers(71), answers(71), "pass", "not graded: 71 of 200 replies here, 71 of 200"),
        (answers(), answers(71), "invalid", "could hide a drop"),
        (answers(), answers(20, wrong=30), "fail", "Of 180 questions, 30 were lost"),
        (answers(150), answers(150), "invalid", "Too few replies"),
    ],
)
def test_parity_with_another_arm_and_with_the_baseline(tmp_path, control, tuned, verdict, words):
    with simulated(CASE, SPEEDS, tmp_path, answers={"control": control, "tuned": control}) as (earlier, _):
        write_record(tmp_path / "cpu/fake.json", baseline_of(earlier, 2))
    today = {"control": control, "tuned": tuned}
    with simulated(CASE, SPEEDS, tmp_path, baselines=tmp_path, answers=today) as (case, _):
        claims = [case.tuned.answers("mmlu").match(), case.tuned.answers("mmlu").match_baseline()]
    assert [(claim.verdict, words in " ".join(claim.notes)) for claim in claims] == [(verdict, True)] * 2


@pytest.mark.parametrize(
    ("tuned", "verdict"), [(answers(5), "pass"), (answers(60), "inconclusive"), (answers(5, wrong=60), "fail")]
)
def test_a_floor_is_not_passed_by_leaving_replies_out(tmp_path, tuned, verdict):
    with simulated(CASE, SPEEDS, tmp_path, answers={"tuned": tuned}) as (case, _):
        assert case.tuned.answers("mmlu").score_about(0.9, within=0.05).verdict == verdict
