"""What is plainly wrong with a reply. A weak model does some of this when healthy, so claims compare two arms."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from tunegate.load.job import Exchange
from tunegate.model.replies import Flaw, hit_the_limit

_LEAST_TOKENS = 4
_LEAST_REPEATS = 4
_LONGEST_PERIOD = 400  # characters


def flaws_of(exchange: Exchange) -> Iterator[Flaw]:
    """All of them, since one that both arms have must not hide another."""
    reply, fields, timing = exchange.reply, exchange.fields, exchange.timing
    answer = "".join(reply.answer)
    text = reply.besides + answer
    may_call = bool(fields.get("tools")) and fields.get("tool_choice") != "none"
    if may_call and not reply.calls:
        yield Flaw.NO_CALL
    # JSON that was cut off at the limit on tokens is no fault of the engine's. A call may not say that it was.
    is_full = (timing.output_tokens or 0) >= timing.asked_output
    is_cut_off = hit_the_limit(timing.finish_reason) or (bool(reply.calls) and is_full)
    if not is_cut_off and not _keeps_to_its_schemas(exchange, answer):
        # Only a tool that must be called has a grammar in every engine.
        is_free_call = reply.calls and fields.get("tool_choice", "auto") in ("auto", None)
        yield Flaw.WRONG_CALL if is_free_call else Flaw.BROKEN_JSON
    if not reply.calls and (not text.strip() or 2 * text.count("\ufffd") > len(text)):
        yield Flaw.BLANK
    elif (timing.output_tokens or 0) >= _LEAST_TOKENS and ends_in_a_loop(text):
        yield Flaw.LOOP


def ends_in_a_loop(text: str) -> bool:
    """At least its second half is one phrase, again and again."""
    for period in range(1, min(_LONGEST_PERIOD, len(text) // _LEAST_REPEATS) + 1):
        end = text[-max(len(text) // 2, _LEAST_REPEATS * period) :]
        if end[period:] == end[:-period]:
            return True
    return False


def _keeps_to_its_schemas(exchange: Exchange, answer: str) -> bool:
    if not exchange.reply.calls:
        schema = _schema_of_the_answer(exchange.fields)
        return schema is None or _fits(answer, schema)
    tools = {}
    for tool in exchange.fields.get("tools") or ():
        match tool:
            case {"function": {"name": str(name)} as function}:
                tools[name] = function.get("parameters", {})
    for call in exchange.reply.calls.values():
        if call.name not in tools or not _fits("".join(call.arguments) or "{}", tools[call.name]):
            return False
    return True


def _schema_of_the_answer(fields: Mapping[str, Any]) -> object:
    """None if the answer need not be JSON."""
    match fields:
        case {"response_format": {"json_schema": {"schema": schema}} | {"schema": schema}}:
            return schema
        case {"response_format": {"type": "json_object" | "json_schema"}}:
            return {}
        case {"json_schema": schema} | {"guided_json": schema} | {"structured_outputs": {"json": schema}}:
            return schema
    return None


def _fits(text: str, schema: Any) -> bool:
    from jsonschema import Draft202012Validator, validators  # late, since few loads have a schema
    from referencing import Registry

    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return False
    try:
        if isinstance(schema, str):
            schema = json.loads(schema)
        validator = validators.validator_for(schema, default=Draft202012Validator)
        # With an empty registry, a $ref is never fetched.
        return bool(validator(schema, registry=Registry()).is_valid(value))
    except Exception:  # a schema that the validator cannot use says nothing about the engine
        return True
