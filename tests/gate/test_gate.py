import json
import re
import shutil

import pytest


def test_no_label_is_red_and_says_what_to_add(github, event):
    assert event("opened") == []
    assert re.match("failure: .*add the run-ci label", github.status("base"))


@pytest.mark.parametrize("fork", [False, True])
def test_a_label_runs_that_commit_and_reports_back(github, event, publish, fork):
    github.fork = fork
    assert event("labeled", "run-ci") == ["base"]
    assert (event.outputs["sha"], event.outputs["merge_base"]) == ("a" * 40, "c" * 40)
    assert github.status("base").startswith("pending")
    assert publish(tuned=50).startswith("failure: fail")
    assert publish() == "success: pass: 2 pass"
    (comment,) = github.comments
    assert "tunegate base: pass" in comment["body"]


def test_a_push_voids_the_approval_and_cancels_the_run(github, event, publish):
    event("labeled", "run-ci")
    publish()
    github.sha = "d" * 40
    assert (event("synchronize"), github.labels) == ([], [])
    assert "h100" in json.loads(event.outputs["stop"])
    assert publish().startswith("failure")
    assert "no result for dddd" in github.comments[0]["body"]


def test_a_label_that_outlives_a_push_approves_nothing(github, event):
    event("labeled", "run-ci")
    github.sha = "d" * 40
    assert event("ready_for_review") == event("labeled", "run-ci-extra") == []


def test_a_push_that_overtakes_the_label_is_not_approved(github, event):
    seen, github.sha = github.pull(), "d" * 40
    assert event("labeled", "run-ci", seen=seen) == []
    assert "A push came after the label" in github.status("base")


def test_removing_the_label_cancels_the_run(github, event, publish):
    event("labeled", "run-ci")
    event("unlabeled", "run-ci")
    assert "h100" in json.loads(event.outputs["stop"])
    assert "add the run-ci label" in publish("cancelled")


def test_an_earlier_run_does_not_overwrite_a_later_one(github, event, publish, monkeypatch):
    for action in ("labeled", "unlabeled", "labeled"):
        event(action, "run-ci")
    monkeypatch.setenv("GITHUB_RUN_ID", "1")
    assert publish("cancelled").startswith("pending")


def test_another_label_changes_nothing(github, event):
    event("labeled", "run-ci")
    assert (event("labeled", "docs"), event.outputs["stop"]) == ([], "[]")
    assert github.status("base").startswith("pending")


@pytest.mark.parametrize("user", ["triager", "stranger"])
def test_a_labeller_needs_write_access(github, event, user):
    assert (event("labeled", "run-ci", by=user), github.labels) == ([], [])
    assert "no write access" in github.status("base")


def test_a_draft_waits_until_it_is_ready(github, event):
    github.draft = True
    assert event("labeled", "run-ci") == []
    assert "Drafts do not run" in github.status("base")
    github.draft = False
    assert event("ready_for_review") == ["base"]


def test_extra_is_blocked_until_base_is_approved(github, event):
    assert event("labeled", "run-ci-extra") == []
    assert github.status("extra") == "failure: Blocked until run-ci is there"
    assert event("labeled", "run-ci") == ["base", "extra"]
    event("unlabeled", "run-ci-extra")
    assert json.loads(event.outputs["stop"]) == ["gb200", "gb300"]


@pytest.mark.parametrize(
    "ending",
    [
        {"job": "cancelled"},
        {"job": "skipped", "spoil": lambda run: shutil.rmtree(run.path)},
        {"strict": False},
        {"spoil": lambda run: run.update(outcomes=[])},
        {"spoil": lambda run: run.update(finished=False)},
        {"spoil": lambda run: shutil.rmtree(run.path / "fake")},
        {"spoil": lambda run: (run.path / "run.json").write_text("[" * 100_000)},
        {"spoil": lambda run: (run.path / "link").symlink_to(run.path / "run.json")},
    ],
)
def test_a_run_that_proves_nothing_is_never_green(event, publish, ending):
    event("labeled", "run-ci")
    assert publish(**ending).startswith("failure")


def test_hostile_text_stays_text(github, event, publish):
    hostile = "@everyone <img src=x> ```` [a](http://x) <!-- tunegate:extra -->"
    github.files = [{"filename": f"cases/\n{hostile}", "status": "added", "additions": 1, "deletions": 0}]
    event("labeled", "run-ci")
    publish(log=f"tuned {hostile}" * 5000)
    body = github.comments[0]["body"]
    outside_code = re.sub(r"(?ms)^(`{3,})text\n.*?\n\1$|`[^`\n]*`", "", body)
    assert ("@everyone" in body, re.search("@everyone|<img|tunegate:extra", outside_code)) == (True, None)


def test_pages_rate_limits_and_a_lookalike_comment(github, event, publish):
    github.comments = [{"id": n, "user": {"login": "anyone"}, "body": "<!-- tunegate -->\n"} for n in range(150)]
    names = [*(f"docs/{n}" for n in range(150)), "baselines/h100/gemma4_dense.json"]
    github.files = [{"filename": name, "status": "modified", "additions": 1, "deletions": 1} for name in names]
    github.refusals = [(429, {"retry-after": "0"}), (403, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": "0"})]
    event("labeled", "run-ci")
    publish()
    publish(tuned=300)
    (ours,) = github.comments[150:]
    assert "modified: baselines/h100/gemma4_dense.json" in ours["body"]
    assert "docs/1" not in ours["body"]


@pytest.mark.parametrize(
    ("fields", "state"),
    [
        ({"commit": "c" * 40, "head_commit": "a" * 40}, "success"),
        ({"commit": "a" * 40, "head_commit": "b" * 40}, "failure"),
        ({"commit": "b" * 40}, "failure"),
        ({"left_out": ["t.py::slow"]}, "failure"),
    ],
)
def test_the_run_must_be_of_this_commit_and_of_all_its_tests(event, publish, fields, state):
    event("labeled", "run-ci")
    assert publish(spoil=lambda run: run.update(**fields)).startswith(state)
