"""Upgrades records of format 1 as they are read. No other module knows that format, and the files stay as they are.

Each step changes one record's plain JSON in place. Format 1 gained keys over time, so any but the first ones may be
absent. A resumed run holds files of both formats, so a step cannot count on the format of the files beside its own.

Format 1 did not keep how an arm or a task was written, only a digest or the commands that came of it. That is kept as
a trace in place of the fields, and `edits` compares it with today's.
"""

import hashlib
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import dropwhile
from pathlib import Path
from typing import Any

import msgspec

from tunegate.errors import InputError
from tunegate.model.baselines import Baseline
from tunegate.model.blocks import MAX_GAP_SECONDS
from tunegate.model.outcomes import RunRecord
from tunegate.model.quantities import time_in
from tunegate.model.records import CaseRecord, Launch
from tunegate.model.specs import RunSpec, command_for, slots_in
from tunegate.model.versioned import FORMAT, Versioned
from tunegate.system.files import write_atomically
from tunegate.system.lines import json_in
from tunegate.system.redaction import HIDDEN

Json = dict[str, Any]

_TRACE = "format1"
KEPT_CASE = "first.case.json"
_SWITCHES = ("json", "for-baseline", "strict", "smoke")
_NAME_A_LOAD = ("--input-len", "--output-len", "--num-prompts", "--prompts", "--trace", "--case", "--task")
_OF_A_COMMAND = ("json", "resume", "rig", "budget")
_OF_PYTEST = (*_SWITCHES, *_OF_A_COMMAND, "baselines", "launches", "slots", "run", "rejudge")
# The fields of an arm that its digest covered, with their defaults.
_ARM: Json = {"engine": "", "model": "", "env": {}, "install": None, "url": None, "resolve_only": False}
_ARM |= dict.fromkeys(("args", "tunings", "prefix", "processes", "adjustable", "command"), ())
# Digests left out the values of exactly these variables.
_LEFT_OUT = re.compile(
    r"(api[-_]?keys?|access[-_]?key|secret|password|passwd|credential)|((?<!bos)(?<!eos)(?<!per)[-_]token$)",
    re.IGNORECASE,
)
_OWN_FLAGS = re.compile(
    r" (-m|--model-path|--host|--port|--alias|--served-model-name|-lv) \S+"
    r"| --(metrics|enable-metrics|enable-cache-report|enable-prompt-tokens-details)(?!\S)"
)
# An absolute path, a placeholder for an address, or a secret.
_DIFFERS_BY_SITE = re.compile(rf'(?:^|[ "=])/|\{{[a-z]\w*\.\w+\}}|{HIDDEN}')
_MARKER = re.compile(r"-[qsvx]*m=?(.+)")
_MAY_TAKE_A_VALUE = re.compile(r"-(?![qsvx]+$)[^=]+")
_TEST_FILE = re.compile(r"([^-].*?\.py)(::.*)?")
_TOO_NOISY = re.compile(r"Too noisy to tell in (\d+) blocks\. Quieten the machine, or widen the tolerance\.")
_UNSETTLED = re.compile(r"(\d+) blocks did not settle it\. Raise --launches, and resume\.")


def upgraded(kind: type[Versioned], path: Path, together: dict[Path, Json]) -> Json:
    """One of the records that are read together, such as a case's launches."""
    steps = {RunRecord: _run, CaseRecord: _case, Launch: _launch, Baseline: _baseline}
    if kind is Launch:
        _number_blocks(together.values())
    try:
        if kind in steps:
            steps[kind](together[path], path)
    except KeyError as error:
        raise msgspec.ValidationError(f"it lacks the key {error}") from error
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        raise msgspec.ValidationError(f"a value is of the wrong kind ({error})") from error
    return together[path] | {"format": FORMAT}


def before_replacing(path: Path) -> None:
    """A resume writes its case again. The launches beside it still need the digests in the old file."""
    if path.name == "case.json":
        case = _neighbour(path)
        if "digests" in case:
            write_atomically(path.with_name(KEPT_CASE), msgspec.json.encode(case))


def _run(run: Json, path: Path) -> None:
    command = msgspec.convert(run["command"], str)
    run["spec"] = _spec(command) | {"strict": run.get("strict", False)}
    if run.get("smoke"):
        run["spec"]["purpose"] = {"type": "smoke"}
    elif run.get("rejudged"):
        run["spec"]["purpose"] = {"type": "rejudge", "source": run["rejudged"]}
    for outcome in run.get("outcomes", []):
        if outcome.get("reproduce") == command:
            outcome["reproduce"] = command_for(msgspec.convert(run["spec"], RunSpec))
        outcome["cause"] = outcome.get("message", "").strip().rpartition("\n")[2]
        for claim in outcome.get("claims", []):
            _claim(claim, path)
    for history in run.get("history", {}).values():
        _history(history)


def _spec(command: str) -> Json:
    """What was asked was kept only as a line for the shell."""
    try:
        words = shlex.split(command)
    except ValueError:
        words = command.split()  # a hidden secret may have taken a quote with it
    if words[:1] == ["tunegate"]:
        options, others = _taken_out(words[2:], "--", _OF_A_COMMAND)
        spec: Json = {"program": words[1]}
        # Without these, the two commands now send the standard workloads, and no longer this one.
        if words[1] in ("ab", "bisect") and not any(word.startswith(_NAME_A_LOAD) for word in others):
            others += ["--input-len", "128"]
    else:
        options, others = _taken_out(words[1:], "--tunegate-", _OF_PYTEST)
        spec = _selection(others)
    if options.get("rig") in ("turns", "slices"):
        spec["rig"] = options["rig"]
    with suppress(InputError):
        spec["budget"] = 60 * time_in("m", options.get("budget", ""))
    with suppress(ValueError):
        spec["launches"] = int(options.get("launches", ""))
    with suppress(InputError):
        spec["slots"] = slots_in(options.get("slots", ""), "")
    spec["for_baseline"] = "for-baseline" in options
    spec["baselines"] = options.get("baselines", "")
    return spec | {"words": others}


def _taken_out(words: list[str], prefix: str, names: tuple[str, ...]) -> tuple[dict[str, str], list[str]]:
    """The values of the options with these names, and all other words."""
    options, others, remaining = {}, [], iter(words)
    for word in remaining:
        name, equals, value = word.removeprefix(prefix).partition("=")
        if not word.startswith(prefix) or name not in names:
            others.append(word)
        elif equals or name in _SWITCHES:
            options[name] = value
        else:
            options[name] = next(remaining, "")
    return options, others


def _selection(words: list[str]) -> Json:
    spec: Json = {"files": []}
    for before, word in zip(["", *words], words, strict=False):
        if before == "-m":
            spec["marker"] = word
        elif marker := _MARKER.fullmatch(word):
            spec["marker"] = marker[1]
        elif (file := _TEST_FILE.fullmatch(word)) and before not in ("--deselect", "--ignore"):
            spec["files"].append(file[1])
        elif not (word.startswith("-") or _MAY_TAKE_A_VALUE.fullmatch(before)):
            spec["files"].append(word)  # a folder
    return spec


def _claim(claim: Json, path: Path) -> None:
    """One flat record held the claim and all that was found, and its first note said why there was no verdict."""
    finding = claim | {"type": "Score" if "difference" in claim else "Ratio"}
    if "control" in claim:
        finding.setdefault("against", "control")
    if claim["verdict"] in ("inconclusive", "invalid") and claim.get("notes"):
        first, *rest = claim["notes"]
        finding |= {"reasons": [_reason(first)], "notes": rest}
    if claim["kind"] == "log":
        finding["type"] = "LogLines"
    elif claim["kind"] == "bisect" and claim.get("winner"):
        finding |= {"type": "Culprit", "step": finding.copy()}
    elif claim["kind"] == "sweep":
        # At first only the statement named the winner.
        knob = _neighbour(path.parent / "sweep/case.json").get("knob") or {}
        for arm, value in knob.get("values", {}).items():
            if claim["statement"] == f"{knob['name']} is best at {value}":
                finding.setdefault("winner", arm)
        if finding.get("winner"):
            finding["type"] = "Winner"
    claim["finding"], claim["predicate"] = finding, claim["statement"].removeprefix("is ")
    if claim["predicate"] != claim["statement"]:
        claim["verb"] = "is"


def _reason(note: str) -> Json:
    if note == "The time budget is spent: another whole block would not fit.":
        return {"type": "OutOfBudget"}
    if noisy := _TOO_NOISY.fullmatch(note):
        return {"type": "AtBlockLimit", "blocks": int(noisy[1])}
    if unsettled := _UNSETTLED.fullmatch(note):
        return {"type": "UnfinishedSearch", "blocks": int(unsettled[1])}
    return {"type": "Other", "text": note}


def _case(case: Json, path: Path) -> None:
    """A task was kept as a digest, and before that only its answers were."""
    digests = case.get("digests", {})
    case["tasks"] = {}
    for key, digest in digests.items():
        if key.startswith("task "):
            case["tasks"][key.removeprefix("task ")] = {_TRACE: {"task": digest}}
    if digests:
        return
    for other in path.parent.glob("*.launch.json"):
        for name, evaluation in _neighbour(other, Launch).get("evaluations", {}).items():
            if not evaluation.get("problems"):
                case["tasks"][name] = {_TRACE: {"answers": len(evaluation.get("answers", []))}}


def _launch(launch: Json, path: Path) -> None:
    """An arm's variables and command stood among its settings, and its case had digests of what it was given."""
    case = _neighbour(path.with_name(KEPT_CASE)) or _neighbour(path.with_name("case.json"))
    name, install, settings = launch["arm"], launch.get("install", ""), launch.setdefault("settings", {})
    build = launch.get("build") or {"source": ""}
    if launch.get("version"):
        launch["build"] = build | {"version": launch["version"]}
    launch["words"] = [] if build["source"] else install.split()
    launch["env"] = {}
    for key in list(settings):
        if variable := re.fullmatch(r"(?:\w+\.)?env\.(.+)", key):
            launch["env"][variable[1]] = settings.pop(key)
        elif launch["engine"] == "custom":
            launch["words"] += settings.pop(key)
    # The first error of the log stood on the line after the log's name.
    for problem in launch.get("problems", [])[:1]:
        launch["cause"] = "".join(problem.splitlines()[1:2]).strip()
    if digest := case.get("digests", {}).get(f"arm {name}"):
        launch["seal"] = case.get("setups", {}).get(name, "")
        launch["written"] = {_TRACE: {"arm": digest, "setup": launch["seal"]}}
    else:
        model = case.get("identity", {}).get("arms", {}).get(name, {}).get("model", "")
        started = {"engine": launch["engine"], "model": model, "install": install, "env": list(launch["env"])}
        launch["written"] = {_TRACE: started | {"commands": launch.get("commands", [])}}


def _neighbour(path: Path, kind: type[Versioned] = CaseRecord) -> Json:
    """Empty if it is damaged. Whoever reads it for its own sake says so."""
    try:
        return msgspec.json.decode(json_in(path, kind.max_bytes), type=Json)
    except (InputError, msgspec.DecodeError, UnicodeError, RecursionError):
        return {}


def _number_blocks(launches: Iterable[Json]) -> None:
    """Launches without a block share one if they have the same index and ran one straight after the other."""
    loose = [launch for launch in launches if not launch.get("block")]
    blocks: list[list[Json]] = []
    for launch in sorted(loose, key=lambda launch: str(launch.get("started"))):
        if blocks and _follows(blocks[-1][-1], launch):
            blocks[-1].append(launch)
        else:
            blocks.append([launch])
    # Below zero, so that they come first and meet no stored number.
    for number, block in enumerate(blocks, -len(blocks)):
        for position, launch in enumerate(block):
            launch |= {"block": number, "position": position}


def _follows(first: Json, second: Json) -> bool:
    try:
        latest = datetime.fromisoformat(first["started"]) + timedelta(seconds=first.get("seconds", 0) + MAX_GAP_SECONDS)
        return first["index"] == second["index"] and datetime.fromisoformat(second["started"]) <= latest
    except (KeyError, ValueError, TypeError, OverflowError):
        return False  # an uploaded run folder can hold anything


def _baseline(baseline: Json, path: Path) -> None:
    _history(baseline["history"])
    builds, setups = baseline.get("builds", {}), baseline.get("setups", {})
    baseline["arms"] = {}
    for name, arm in baseline["identity"]["arms"].items():
        if name in builds or name in setups:
            written = {_TRACE: {"setup": setups.get(name, "")}}
            baseline["arms"][name] = {"engine": arm["engine"], "written": written, "build": builds.get(name)}
    if baseline["history"][-1]["kind"] == "quoted":
        return
    # Where no blocks were stored, the arms alternated, so launches with the same index are the nearest in time.
    for arm, workloads in baseline["launches"].items():
        blocks = baseline.setdefault("blocks", {}).setdefault(arm, {})
        for workload, metrics in workloads.items():
            count = max(map(len, metrics.values()), default=0)
            blocks.setdefault(workload, list(range(1, count + 1)))


def _history(revisions: list[Json]) -> None:
    """At first only the arm named `tuned` had its figures kept."""
    for revision in revisions:
        if not revision.get("arms"):
            revision["arms"] = {"tuned": revision.get("figures", {})}


def edits(then: Json, now: Json, *, with_install: bool = True) -> list[str] | None:
    """Between two arms or two tasks, as they were written. None if neither is a trace."""
    if _TRACE not in then:
        then, now = now, then
    if _TRACE not in then:
        return None
    if _agrees(then[_TRACE], now, with_install):
        return []
    return ["what it is given, which its record does not list"]


def _agrees(trace: Json, now: Json, with_install: bool) -> bool:
    if other := now.get(_TRACE):
        return bool(trace == other or (not with_install and trace.get("setup") == (other.get("setup") or False)))
    if "answers" in trace:
        return bool(now["name"] == "drift" or now["n"] == trace["answers"])  # the drift probe's questions are fixed
    if "task" in trace:
        return bool(trace["task"] == _digest(now))
    arm = {name: now.get(name) or default for name, default in _ARM.items()}
    if "commands" in trace:
        return _was_started_as(trace, arm, with_install)
    if not arm["command"]:
        del arm["command"]
    if with_install:
        return bool(trace.get("arm") == _digest(arm))
    return bool(trace["setup"] == _digest(arm | {"install": None}))


def _digest(fields: Json) -> str:
    return hashlib.sha256(msgspec.json.encode(_without_keys(fields), order="sorted")).hexdigest()[:16]


def _without_keys(data: object) -> object:
    if isinstance(data, dict):
        return {name: HIDDEN if item and _LEFT_OUT.search(name) else _without_keys(item) for name, item in data.items()}
    if isinstance(data, list | tuple):
        return [_without_keys(item) for item in data]
    return data


def _was_started_as(trace: Json, arm: Json, with_install: bool) -> bool:
    """By its commands. Paths, addresses and secrets differ by site, and are left out."""
    is_sites_gguf = trace["model"].endswith(".gguf") and not arm["model"].endswith(".gguf")
    if trace["engine"] != arm["engine"] or not (is_sites_gguf or Path(trace["model"]).name == Path(arm["model"]).name):
        return False
    if arm["url"]:
        return bool(arm["url"] == trace["install"])
    prefix, _, program = trace["install"].rpartition(" ")
    if prefix != " ".join(arm["prefix"]) and "--entrypoint=" not in prefix:
        return False
    is_a_path = with_install and re.fullmatch(r"[^:]*/[^:]*", arm["install"] or "")
    if is_a_path and not program.startswith(str(Path(arm["install"]).absolute())):
        return False
    if set(trace["env"]) - set(arm["env"]) or len(trace["commands"]) != len(arm["processes"]):
        return False
    pairs = zip(arm["processes"], trace["commands"], strict=True)
    return all(_is_same_command(arm, process, command, program) for process, command in pairs)


def _is_same_command(arm: Json, process: Json, command: Json, program: str) -> bool:
    words = process["command"] or [program, *arm["command"][1:], *arm["args"], *process["args"]]
    # Slurm's and a container's own words stand before the program.
    argv = list(dropwhile(lambda word: word != words[0] and "resolve_arguments" not in word, command["argv"]))
    if not (arm["command"] or process["command"]):
        argv[1:] = dropwhile(lambda word: not word.startswith("-"), argv[1:])  # such as `serve MODEL`
    now, then = (_OWN_FLAGS.sub("", " ".join(["", *each[1:]])).split() for each in (words, argv))
    if len(now) != len(then):
        return False
    variables = {**arm["env"], **process["env"]}
    if not process["command"]:
        variables["TUNEGATE_TUNINGS"] = ",".join(arm["tunings"])
    pairs = list(zip(now, then, strict=True))
    pairs += [(value, command.get("env", {}).get(name, "")) for name, value in variables.items()]
    return all(new == old or _DIFFERS_BY_SITE.search(f"{new} {old}") for new, old in pairs)
