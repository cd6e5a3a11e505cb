"""Events that overtake each other, an API that fails, a merge queue, and jobs that no runner takes."""

import json
from types import SimpleNamespace

import pytest
import yaml

from tests.support import fakes

NEW, MERGED = "d" * 40, "e" * 40
QUEUED = {"merge_group": {"head_sha": MERGED, "head_ref": f"refs/heads/gh-readonly-queue/pr-1-a/pr-7-{'b' * 40}"}}
WORKFLOWS = [yaml.safe_load(path.read_text()) for path in (fakes.ROOT / ".github/workflows").glob("*.yml")]
JOBS = [job for workflow in WORKFLOWS for job in workflow["jobs"].values()]


@pytest.mark.parametrize("action", ["synchronize", "reopened", "ready_for_review"])
@pytest.mark.parametrize("label_first", [False, True])
def test_a_label_that_follows_another_event_starts_its_run(github, event, publish, action, label_first):
    events = [github.happen(action), github.happen("labeled", "run-ci")]
    started = []
    for payload in reversed(events) if label_first else events:
        started += event.handle(payload)
        assert "h100" not in json.loads(event.outputs["stop"])
    assert "base" in started
    assert github.labels == ["run-ci"]
    assert github.status("base").startswith("pending")


def test_a_label_that_is_removed_and_added_right_after_a_push_starts_its_run(github, event, publish):
    event("labeled", "run-ci")
    github.sha = NEW
    events = [github.happen("synchronize"), github.happen("unlabeled", "run-ci"), github.happen("labeled", "run-ci")]
    assert [event.handle(payload) for payload in events] == [[], [], ["base"]]
    assert publish(sha=NEW).startswith("success")


def test_a_triagers_label_right_after_a_push_approves_nothing(github, event):
    events = [github.happen("synchronize"), github.happen("labeled", "run-ci", by="triager")]
    assert [event.handle(payload) for payload in events] == [[], []]
    assert "no write access" in github.status("base")


@pytest.mark.parametrize("fault", ["dropped", "answer lost", 502])
@pytest.mark.parametrize("request_", ["GET .*/pulls/7$", "POST .*/statuses/", "POST .*/comments", "GET .*/files"])
def test_a_request_that_fails_is_sent_again_and_posts_one_comment(github, event, publish, request_, fault):
    event("labeled", "run-ci")
    github.fail(request_, fault, times=2)
    assert publish() == "success: pass: 2 pass"
    (comment,) = github.comments
    assert "tunegate base: pass" in comment["body"]


@pytest.mark.parametrize(("tuned", "state"), [(200, "success"), (50, "failure")])
def test_a_list_of_files_that_is_refused_costs_only_that_list(github, event, publish, tuned, state):
    event("labeled", "run-ci")
    github.fail("/files", 422)
    assert publish(tuned=tuned).startswith(state)
    assert "did not list the changed files" in github.comments[0]["body"]


@pytest.mark.parametrize("fault", [403, "dropped"])
def test_a_comment_that_cannot_be_written_costs_neither_the_run_nor_the_status(github, event, publish, fault):
    github.fail("/comments", fault, times=100)
    assert event("labeled", "run-ci") == ["base"]
    assert publish().startswith("success")


def test_a_commit_with_no_merge_base_is_red(github, event):
    github.fail("/compare/", 404)
    assert event("labeled", "run-ci") == []
    assert github.status("base").startswith("error: GitHub did not name the commit")


@pytest.mark.parametrize(("tuned", "state"), [(200, "success: #7 passed"), (50, "failure: #7 has not passed")])
def test_a_merge_queue_gets_the_pull_requests_result(github, event, publish, tuned, state):
    event("labeled", "run-ci")
    publish(tuned=tuned)
    assert event.handle(QUEUED) == []
    assert github.status("base", MERGED).startswith(state)
    assert github.status("extra", MERGED).startswith("failure")


def test_a_merge_queue_does_not_get_a_pass_whose_label_is_gone(github, event, publish):
    event("labeled", "run-ci")
    publish()
    github.labels.clear()
    event.handle(QUEUED)
    assert github.status("base", MERGED).startswith("failure")


def test_jobs_that_write_statuses_wait_in_a_queue_that_drops_none():
    writers = [job for job in JOBS if "steps" in job and job.get("permissions", {}).get("statuses") == "write"]
    assert len(writers) == 3
    for job in writers:
        assert job["concurrency"]["queue"] == "max"
        assert job["concurrency"]["group"].endswith("-write-status")


def test_checkout_is_the_release_that_accepts_a_merged_fork():
    used = {step.get("uses", "") for job in JOBS for step in job.get("steps", ())}
    checkouts = {name for name in used if name.startswith("actions/checkout@")}
    assert checkouts == {"actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1"}


def test_a_measuring_step_execs_its_command_so_that_a_cancelled_job_reaches_it():
    scripts = [step.get("run", "") for job in JOBS for step in job.get("steps", ())]
    long_ones = [script for script in scripts if "tunegate gate " in script or "bash ci/" in script]
    assert sum("gate measure" in script for script in long_ones) == 2
    assert [script for script in long_ones if not script.startswith("exec ")] == []


def job(marker, status="in_progress"):
    return {"status": status, "labels": ["self-hosted", marker], "runner_name": None if status == "queued" else "one"}


@pytest.fixture
def watch(github, cli, monkeypatch):
    """Watches a job for h100 on a simulated clock. `jobs_at` gives each run's jobs at a minute."""
    monkeypatch.setenv("GITHUB_RUN_ID", "1")

    def run(jobs_at):
        clock = SimpleNamespace(seconds=0, monotonic=lambda: clock.seconds)

        def sleep(seconds):
            clock.seconds += seconds
            github.jobs = jobs_at(clock.seconds / 60)

        clock.sleep, github.jobs = sleep, jobs_at(0)
        monkeypatch.setattr("tunegate.gate.runners.time", clock)
        started = json.dumps([{"marker": "h100", "runner": ["self-hosted", "H100"]}])
        result = cli("gate", "watch", started, "--config", fakes.ROOT / "ci/gate.toml")
        assert result.status == 0, result.err
        return json.loads(result.out.partition("unserved=")[2]), clock.seconds / 60

    return run


def test_a_job_that_no_runner_takes_is_given_up_after_half_an_hour(watch):
    assert watch(lambda minute: {"1": [job("h100", "queued")]}) == (["h100"], 30)


def test_a_runner_that_starts_late_is_waited_for(watch):
    assert watch(lambda minute: {"1": [job("h100", "queued" if minute < 20 else "in_progress")]}) == ([], 20)


def test_a_job_stays_in_the_queue_of_a_busy_runner(watch):
    assert watch(lambda minute: {"1": [job("h100", "queued")], "2": [job("h100")]}) == ([], 0)


def test_a_runner_that_is_busy_under_another_label_is_waited_for(watch):
    def jobs_at(minute):
        return {"1": [job("h100", "queued"), job("cpu", "in_progress" if minute < 70 else "completed")]}

    assert watch(jobs_at) == (["h100"], 90)
