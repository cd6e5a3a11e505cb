"""Wrong replies, from the timed load to the report, on a toy model with known faults."""

import json
from dataclasses import replace

import pytest

from tests.support import fakes, toy
from tunegate import Cost, Workload
from tunegate.experiment.arms import Experiment
from tunegate.model.reasons import Degenerate, OtherProbabilities, UnlikeItself, UnlikelyTokens
from tunegate.report.claims import explain

LONG = Workload(input_len=120, output_len=8, num_prompts=1, warmup=0)
CHAT = Workload(input_len=48, output_len=12, num_prompts=3, turns=3, warmup=0)
SAMPLED = replace(toy.BATCH, extra_body={"temperature": 1})
PENALISED = replace(toy.BATCH, extra_body={"presence_penalty": 0.1})
TOOL = {"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}
ODD = toy.COMMAND.replace("subtly_faulty", "odd")
SMALL = ["--input-len=16", "--output-len=40", "--num-prompts=4", "--warmup=0", "--rig=turns"]


@pytest.fixture
def tuned(real_loop):
    return lambda *args, **fields: Experiment(real_loop(toy.case(*args, **fields), "turns")).tuned["load"]


@pytest.mark.parametrize("load", [toy.BATCH, CHAT, SAMPLED, PENALISED], ids=["batch", "chat", "sampled", "penalised"])
def test_other_kernels_write_alike(tuned, load):
    claim = tuned("--numerics 1", load).writes_like()
    assert claim.verdict == "pass"
    assert 0 < claim.tuned < 0.006


@pytest.mark.parametrize(
    ("fault", "load", "reason"),
    [
        ("bad-long", LONG, Degenerate),
        ("lax-draft", toy.BATCH, UnlikelyTokens),
        ("stale-prefix", CHAT, (OtherProbabilities, UnlikelyTokens)),
    ],
)
def test_damage_that_an_arm_does_not_see_itself_fails(tuned, fault, load, reason):
    claim = tuned(f"--fault {fault}", load, max_launches=4).writes_like()
    assert claim.verdict == "fail"
    assert isinstance(claim.reason, reason)


def test_a_speed_fails_if_the_replies_under_load_are_not_those_written_alone(tuned):
    claim = tuned("--fault bad-batch").does_not_regress(tolerance=0.9)
    assert claim.verdict == "fail"
    assert isinstance(claim.reason, UnlikeItself)
    shown = explain(claim)
    assert "Prompt: ' w" in shown
    assert "At token 2 of the reply" in shown
    assert "tuned: ' w1 w1 w1" in shown
    assert "tuned alone: ' w" in shown


def test_a_fault_that_both_arms_have_is_no_pass(tuned):
    assert tuned("--fault bad-batch --numerics 1", control="--fault bad-batch").does_not_regress().verdict == "fail"


def test_a_broken_control_is_no_yardstick(tuned):
    subject = tuned("", control="--fault bad-batch")
    assert subject.does_not_regress(tolerance=0.9).verdict == "invalid"
    assert subject.writes_like().verdict == "invalid"


def test_an_engine_that_loops_is_not_faster(tuned):
    claim = tuned("--fault loops").gains(at_least=0)
    assert claim.verdict == "fail"
    assert "tuned: ' w1 w1 w1" in explain(claim)


@pytest.mark.parametrize("fault", ["padding", "some-blank"])
def test_tokens_that_print_as_nothing_are_wrong(tuned, fault):
    assert tuned(f"--fault {fault}", engine="odd").writes_like().verdict == "fail"


def test_a_loop_is_not_excused_where_only_its_first_token_could_be_scored(tuned):
    assert tuned("--fault bad-long", replace(LONG, extra_body={"priority": 1})).writes_like().verdict == "fail"


def test_a_wrong_reply_that_can_be_scored_only_up_to_its_first_token_is_no_pass(tuned):
    claim = tuned("--fault other-model", replace(LONG, extra_body={"priority": 1}), engine="odd").writes_like()
    assert (claim.verdict, type(claim.reason)) == ("inconclusive", UnlikelyTokens)


def test_sampled_loops_fail_even_where_no_token_is_a_surprise(tuned):
    claim = tuned("--fault sampled-loops", replace(SAMPLED, num_prompts=2), "--fault long-tail", "odd").writes_like()
    assert (claim.verdict, type(claim.reason)) == ("fail", Degenerate)


def test_a_control_that_has_scored_itself_may_not_refuse_to_score_the_other(tuned):
    assert tuned("--fault other-model", LONG, "--fault drops-odd-prompts", "odd").writes_like().verdict == "invalid"


def test_an_adapters_replies_are_scored_by_the_adapter(real_loop):
    loop = real_loop(
        toy.case("--numerics 1", replace(toy.BATCH, extra_body={"model": "adapter"}), engine="odd"), "turns"
    )
    assert Experiment(loop).tuned["load"].writes_like()
    scorings = [scoring for launch in loop.evidence().history for scoring in launch.scorings]
    assert {gap for scoring in scorings for reply in scoring.replies for gap in reply.gaps} == {0}


def test_a_refusal_does_not_bring_a_private_prompt_into_markdown(cli, tmp_path):
    (tmp_path / "own.jsonl").write_text('{"prompt": "Ann is ill", "max_tokens": 4}')
    arms = [f"--control-install={fakes.ENGINE}", f"--tuned-install={fakes.ENGINE}", f"--model={fakes.ENGINE}"]
    options = [
        "--args=--fault quotes-the-request",
        "--tuned=-np 2",
        "--prompts=own.jsonl",
        "--launches=2",
        "--rig=turns",
    ]
    markdown = cli("report", cli("ab", *arms, *options, "--json").json()["run"]).out
    assert "gives no log-probabilities: HTTP 400." in markdown
    assert "Ann" not in markdown


def test_a_declared_loss_passes(tuned):
    cost = Cost("load", "reply_distance", 0.3, "a smaller cache")
    claim = tuned("--fault stale-prefix", CHAT, costs=[cost]).writes_like()
    assert claim.verdict == "pass"
    assert claim.tuned > 0.006


def test_without_log_probabilities_the_verdict_says_what_was_not_checked(cli):
    arms = [f"--control-install={fakes.ENGINE}", f"--tuned-install={fakes.ENGINE}", f"--model={fakes.ENGINE}"]
    result = cli("ab", *arms, "--control=--step-ms 5", *SMALL, "--launches=2", "--json").json()
    assert [claim["verdict"] for claim in result["claims"] if claim["kind"] == "replies"] == ["pass"]
    loads, unchecked = result["scope"]
    assert loads == "ab: Loads: load (4 requests, 16 tokens in and 40 out)."
    assert "Not checked: whether the tokens written on load were right, since control gives no log-prob" in unchecked


def test_own_prompts_stay_out_of_markdown_unless_asked_for(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "hush-hush-hush")
    request = {"messages": [{"role": "user", "content": "<b>Ann</b> hush-hush-hush"}], "max_tokens": 8, "tools": [TOOL]}
    (tmp_path / "own.jsonl").write_text(json.dumps(request))
    options = ["--tuned=--fault no-tool-parser", "--prompts=own.jsonl", "--launches=2", "--rig=turns", "--json"]
    result = cli("ab", f"--command={toy.COMMAND}", *options)
    assert result.status == 1
    run = result.json()["run"]
    markdown = cli("report", run).out
    assert "1 of 1 checked replies of tuned call no tool" in markdown
    assert "Ann" not in markdown
    assert "<b>Ann</b>" in cli("report", run, "--with-replies").out
    assert "&lt;b&gt;Ann" in cli("report", run, "--format=html").out
    assert not [path for path in (tmp_path / run).rglob("*.json") if "hush" in path.read_text()]


@pytest.mark.parametrize("fault", ["quotes", "dies"])
def test_an_error_that_quotes_an_own_prompt_stays_out_of_markdown(cli, tmp_path, fault):
    request = {"messages": [{"role": "user", "content": "Ann"}], "max_tokens": 8}
    (tmp_path / "own.jsonl").write_text(json.dumps(request))
    options = [f"--tuned=--fault {fault}", "--prompts=own.jsonl", "--warmup=0", "--rig=turns"]
    result = cli("ab", f"--command={ODD}", *options)
    assert (result.status, "Ann" in result.out) == (3, True)
    run = result.out.split()[-1]
    markdown = cli("report", run).out
    assert "Its error may quote your prompts" in markdown
    assert "Ann" not in markdown
    assert "Ann" in cli("report", run, "--with-replies").out


def test_a_default_ab_reaches_a_fault_of_long_prompts(cli):
    result = cli("ab", f"--command={toy.COMMAND}", "--tuned=--fault bad-long", "--launches=2", "--rig=turns")
    assert result.status == 1
    assert "Failed: ab: tuned[long] writes like control" in result.out
    assert "Loads: batch (3 requests, 4 tokens in and 20 out); long (1 request, 544 tokens" in result.out


def test_a_sweep_does_not_crown_a_value_that_damages_replies(cli):
    result = cli("sweep", f"--command={toy.COMMAND}", "--vary=--fault=loops,lax-draft,none", *SMALL, "--json").json()
    assert result["winner"] == "none"
    assert [note.partition(".")[0] for note in result["notes"][:2]] == ["loops is out", "lax-draft is out"]


def test_a_sweep_has_the_default_score_a_value_that_cannot_score_itself(cli):
    result = cli("sweep", f"--command={ODD}", "--vary=--fault=unscored-other-model,none", *SMALL, "--json").json()
    assert result["notes"][0].startswith("unscored-other-model is out")


def bisect(cli, folder, command, faults, *options):
    program, _, arguments = command.partition(" ")
    for number, fault in enumerate(faults, 1):
        build = folder / f"b{number}"
        build.write_text(f'#!/bin/sh\nexec {program} "$@" --fault={fault}\n')
        build.chmod(0o755)
    (folder / "builds.txt").write_text("".join(f"./b{number + 1}\n" for number in range(len(faults))))
    search = ["--builds=builds.txt", f"--command=serve {arguments}", "--tolerance=0.5", *options, *SMALL, "--json"]
    return cli("bisect", *search).json()


@pytest.mark.parametrize(("fault", "options"), [("lax-draft", ["--replies"]), ("loops", [])])
def test_bisect_finds_where_the_replies_went_wrong(cli, tmp_path, fault, options):
    answer = bisect(cli, tmp_path, toy.COMMAND, ["none", "none", fault, fault], *options)
    assert answer["verdict"] == "fail"
    assert answer["first_bad"] == "./b3"


def test_bisect_blames_no_build_for_a_loop_that_a_near_tie_led_to(cli, tmp_path):
    assert bisect(cli, tmp_path, ODD, ["wins-ties", "loses-ties", "loses-ties"])["verdict"] == "pass"
