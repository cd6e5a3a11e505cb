import csv
import json
import random

import httpx
import pytest

from tunegate import Task, accuracy
from tunegate.accuracy import mmlu
from tunegate.accuracy.asker import Asker
from tunegate.errors import InputError, InvalidError, UnavailableError

ROWS = [(f"subject{n % 3}", f"Question {n}\nin two lines", "None", "b", "c", "d", "ABCD"[n % 4]) for n in range(40)]


def test_the_draw_depends_on_neither_source_nor_order(tmp_path):
    import pyarrow.parquet

    for subject, *cells in ROWS:
        with (tmp_path / f"{subject}_test.csv").open("a", newline="") as file:
            csv.writer(file).writerow(cells)
    records = [{"subject": r[0], "question": r[1], "choices": r[2:6], "answer": "ABCD".index(r[6])} for r in ROWS]
    random.Random(0).shuffle(records)
    (tmp_path / "hub/all").mkdir(parents=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), tmp_path / "hub/all/test-0.parquet")
    draws = [mmlu.draw(mmlu.identify(list(mmlu.read_folder(each))), 10, 0) for each in (tmp_path, tmp_path / "hub")]
    assert draws[0] == draws[1] != mmlu.draw(mmlu.identify(ROWS), 10, 1)
    assert draws[0][0].choices[0] == "None"


def test_a_malformed_row_is_named(tmp_path):
    (tmp_path / "law_test.csv").write_text('"two\nlines",a,b,c,d,A\nq,a,b,c,d,E\n')
    with pytest.raises(InputError, match=r"law_test\.csv, line 3"):
        list(mmlu.read_folder(tmp_path))


def test_without_data_the_remedy_is_given(monkeypatch):
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *args, **kwargs: None)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(UnavailableError, match="TUNEGATE_MMLU_DIR"):
        mmlu.load()


def test_the_real_draw_is_pinned(data, monkeypatch):
    monkeypatch.setenv("TUNEGATE_MMLU_DIR", str(data / "mmlu"))
    ids = [question.id for question in mmlu.draw(mmlu.load(), 500, 0)]
    assert (len(set(ids)), ids[0]) == (500, "professional_law/9b87cfdb")


def asker(tmp_path, reply):
    def handle(request):
        text = reply(json.loads(request.content))
        return httpx.Response(
            500 if text is None else 200, json={"choices": [{"text": text, "message": {"content": text}}]}
        )

    client = httpx.Client(base_url="http://127.0.0.1", transport=httpx.MockTransport(handle))
    return Asker(client, {}, tmp_path / "journal", 1, lambda done, total: None)


def test_a_failed_request_is_invalid_and_the_rest_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(mmlu, "load", lambda: mmlu.identify(ROWS))
    evaluate, replies = accuracy.prepare(Task("mmlu", n=40)), iter(["no idea"] * 4 + [None] * 40)
    with pytest.raises(InvalidError, match="HTTP 500"):
        evaluate(asker(tmp_path, lambda request: next(replies)))
    found = evaluate(asker(tmp_path, lambda request: "Answer: A"))
    assert [answer.choice for answer in found.answers] == [None] * 4 + ["A"] * 36
    assert [answer.correct for answer in found.answers[4:]] == [a.expected == "A" for a in found.answers[4:]]


def test_any_generative_task_can_be_named(tmp_path, monkeypatch):
    (tmp_path / "sums.jsonl").write_text("\n".join(json.dumps({"q": f"{n}+1", "a": str(n + 1)}) for n in range(30)))
    definition = {
        "task": "sums",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(tmp_path / "sums.jsonl")}, "cache_dir": str(tmp_path)},
        "test_split": "test",
        "doc_to_text": "q",
        "doc_to_target": "a",
        "metric_list": [{"metric": "exact_match"}],
    }
    (tmp_path / "sums.yaml").write_text(json.dumps(definition))
    monkeypatch.setenv("TUNEGATE_TASKS", str(tmp_path))
    monkeypatch.setattr("datasets.config.HF_UPDATE_DOWNLOAD_COUNTS", False)
    right_below_15 = asker(tmp_path, lambda request: str(min(15, int(request["prompt"].split("+")[0]) + 1)))
    found = accuracy.prepare(Task("sums", n=12))(right_below_15)
    assert len(found.answers) == 12
    assert all(answer.correct == (int(answer.id) < 15) for answer in found.answers)
