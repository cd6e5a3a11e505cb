"""What an adapter must do, tried on its real engine."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tunegate.claims.base import Claim, Open, holds
from tunegate.claims.evidence import Evidence
from tunegate.engines import engine_named, read_any_log
from tunegate.engines.base import Engine
from tunegate.model.cases import Arm, Case, Hardware
from tunegate.model.findings import Finding
from tunegate.model.records import Launch, differing_settings
from tunegate.model.workloads import Workload
from tunegate.readers.grammar import RuleError
from tunegate.stats.verdicts import Risk

ARM = "engine"
_PROMPT = "Tell of the river, the hills and the town between them, and of all who live there. " * 4


@dataclass(frozen=True)
class Check:
    name: str
    problem: str = ""  # empty if it holds

    def __str__(self) -> str:
        return f"fail: {self.name}: {self.problem}" if self.problem else f"pass: {self.name}"


class Conforms(Claim, kw_only=True, frozen=True):
    kind = "launch"

    launched: Arm

    def statement(self, evidence: Evidence) -> str:
        return "has an adapter that conforms"

    def judge(self, evidence: Evidence, risk: Risk) -> Finding | Open:
        if len(evidence.worked(self.arm)) < 2 and not evidence.fault(self.arm):
            return Open(self.needs())
        broken = [f"{check.name}: {check.problem}" for check in checks(self.launched, evidence) if check.problem]
        return Finding(verdict=holds(not broken), notes=broken, launches=len(evidence.made(self.arm)))


def case_for(arm: Arm, hardware: Hardware, folder: Path) -> Case:
    """Two workloads send one prompt, so a cache that is not emptied between them shows."""
    prompts = folder / "prompts.jsonl"
    prompts.write_text(json.dumps({"prompt": _PROMPT}))
    repeated = Workload(prompts_file=str(prompts), output_len=4, warmup=0)
    drawn = Workload(input_len=16, output_len=4, num_prompts=2, warmup=0)
    workloads = {"drawn": drawn, "first": repeated, "again": repeated}
    return Case("conformance", hardware=hardware, arms={ARM: arm}, workloads=workloads)


def checks(arm: Arm, evidence: Evidence) -> Iterator[Check]:
    """What an adapter does not declare is not checked."""
    engine, served = engine_named(arm.engine), evidence.worked(ARM)
    starts = "it starts twice, as our own server, with the settings asked for"
    if len(served) < 2:
        problems = [problem for launch in evidence.made(ARM) for problem in launch.private_errors or launch.problems]
        yield Check(starts, [*problems, "it was not launched twice"][0])
        return
    first = served[0]
    yield Check(starts)
    yield Check("it generates exactly what is asked", _fault(served, "drawn") or _fault(served, "first"))
    yield Check("one load does not warm the cache for the next", _fault(served, "again"))
    command = " ".join(engine.command(replace(arm, args=[*arm.args, "--probe", "7"]), ("127.0.0.1", "1"), "name"))
    yield _that("--probe 7" in command, "`command` passes the arm's arguments on", "--probe 7 is not in the command")
    if not arm.command:
        yield _that(first.version, "`describe` gives a version", "it is empty")
    restless = sorted(differing_settings(first, served[1]).keys() - {"kv_cache_tokens"})
    yield Check("`describe` leaves out what changes with each launch", ", ".join(restless))
    if engine.running_series:
        is_there = any(measurement.running for measurement in first.measurements.values())
        yield _that(is_there, "/metrics has `running_series`", f"{engine.running_series} is not there")
    if engine.kv_use_series:
        is_there = any("peak_kv_use" in measurement.metrics for measurement in first.measurements.values())
        yield _that(is_there, "/metrics has `kv_use_series`", f"{engine.kv_use_series} is not there")
    if engine.log_rules:
        log = evidence.folder / first.logs[0]
        yield Check("`log_rules` recognise its log, and see it ready", _misread(engine, log))


def _that(condition: object, name: str, otherwise: str) -> Check:
    return Check(name, "" if condition else otherwise)


def _fault(launches: Sequence[Launch], workload: str) -> str:
    for launch in launches:
        if problems := launch.measurements[workload].problems:
            return (launch.private_errors or problems)[0]  # this test's file of prompts is no secret
    return ""


def _misread(engine: Engine, log: Path) -> str:
    try:
        engine.read_log(log)
        summary = read_any_log(log)
    except RuleError as error:
        return str(error)
    if summary is None:
        return "no rule matches"
    if summary.engine != engine.name:
        return f"it is taken for a log of {summary.engine}"
    return "" if summary.ready else "no rule has called set_ready"
