"""Replies that end by themselves, and what a conversation carries of them."""

import json

import pytest

from tests.support.recorder import tokens_of, work_problems

SCHEMA = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"type": "object"}}}
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]
TURNS = ["--turns=3", "--num-prompts=3", "--input-len=10", "--output-len=4"]


def streams(recorder, deltas, reason="length"):
    def answer(handler):
        usage = {"prompt_tokens": len(tokens_of(recorder.requests[-1])), "completion_tokens": len(deltas)}
        events = [{"choices": [{"delta": delta}]} for delta in deltas]
        events += [{"choices": [{"delta": {}, "finish_reason": reason}]}, {"usage": usage}]
        handler.reply("".join(f"data: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n\n")
        return "done"

    recorder.before = answer


def request_file(tmp_path, **fields):
    path = tmp_path / "requests.jsonl"
    path.write_text(json.dumps({"messages": [{"role": "user", "content": "Is ice hot?"}], "max_tokens": 48, **fields}))
    return path


@pytest.mark.parametrize("in_the_file", [True, False])
@pytest.mark.parametrize(
    "fields",
    [
        {"response_format": SCHEMA},
        {"response_format": {"type": "json_object"}},
        {"tools": TOOLS},
        {"tools": TOOLS, "tool_choice": "required"},
        {"grammar": 'root ::= "no"'},
        {"guided_choice": ["yes", "no"]},
        {"structured_outputs": {"regex": "no"}},
    ],
)
def test_a_reply_with_a_grammar_ends_where_it_ends(cli, recorder, tmp_path, fields, in_the_file):
    streams(recorder, [{"content": "no"}] * 3, "stop")
    path = request_file(tmp_path, **(fields if in_the_file else {}))
    result = cli(*recorder.args, "--prompts", path, "--extra-body", json.dumps({} if in_the_file else fields))
    assert "ignore_eos" not in recorder.requests[0]
    assert work_problems(result) == []
    assert result.json()["total_output_tokens"] == 3


@pytest.mark.parametrize("fields", [{}, {"response_format": {"type": "text"}}, {"tools": []}])
def test_a_reply_without_a_grammar_must_reach_its_length(cli, recorder, tmp_path, fields):
    streams(recorder, [{"content": "no"}] * 3, "stop")
    result = cli(*recorder.args, "--prompts", request_file(tmp_path, **fields))
    assert recorder.requests[0]["ignore_eos"] is True
    assert "3 of 48 tokens" in work_problems(result)[0]


def test_a_reply_with_a_grammar_that_the_context_cuts_is_invalid(cli, recorder, tmp_path):
    streams(recorder, [{"content": "no"}] * 3, "length")
    result = cli(*recorder.args, "--prompts", request_file(tmp_path, response_format=SCHEMA))
    assert "context length" in work_problems(result)[0]


def test_ignore_eos_can_be_left_out(cli, recorder, tmp_path):
    cli(*recorder.args, "--prompts", request_file(tmp_path), '--extra-body={"ignore_eos": null}')
    assert "ignore_eos" not in recorder.requests[0]


def test_a_files_token_ids_must_all_be_read(cli, recorder, tmp_path):
    (path := tmp_path / "ids.jsonl").write_text(json.dumps({"prompt": list(range(800)), "max_tokens": 1}))
    recorder.usage = lambda usage: usage | {"prompt_tokens": 80}
    assert "80 tokens for 800" in work_problems(cli(*recorder.args, "--prompts", path))[0]


@pytest.mark.parametrize(
    "delta",
    [
        {"reasoning": "hm "},
        {"reasoning_content": "hm ", "content": ""},
        {"tool_calls": [{"index": 0, "function": {"arguments": "hm "}}]},
    ],
)
def test_a_history_grows_by_replies_that_have_no_answer(cli, recorder, delta):
    streams(recorder, [delta] * 4)
    found = cli(*recorder.args, *TURNS).json()
    assert recorder.requests[-1]["messages"][1] == {"role": "assistant", "content": "hm " * 4}
    assert found["total_input_tokens"] == 10 + 24 + 38


def test_a_history_drops_the_reasoning_before_an_answer(cli, recorder):
    streams(recorder, [{"reasoning": "hm "}] * 3 + [{"content": "Yes"}])
    cli(*recorder.args, *TURNS)
    assert recorder.requests[-1]["messages"][1]["content"] == "Yes"


def test_a_history_that_cannot_grow_is_explained(cli, recorder):
    streams(recorder, [{"content": ""}] * 4)
    assert any("2 of 3 replies printed as nothing" in text for text in cli(*recorder.args, *TURNS).json()["warnings"])
