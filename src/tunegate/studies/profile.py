"""Launches two arms of a run again under a profiler, and says where the time went."""

import dataclasses
import math
import shlex
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import fmean

from msgspec.structs import replace

from tunegate.claims import work
from tunegate.claims.differences import since_build
from tunegate.claims.evidence import Evidence
from tunegate.claims.figures import figure_of
from tunegate.claims.repeats import Repeats
from tunegate.errors import InputError, InvalidError, UnavailableError, unknown
from tunegate.experiment.loop import Context, Loop
from tunegate.experiment.probes.profile import obstacle
from tunegate.experiment.rigs.engines import EngineRig, RigChoice
from tunegate.experiment.smoke import few_requests
from tunegate.model.cases import Case
from tunegate.model.metrics import WAITS, higher_is_better
from tunegate.model.profiles import Comparison
from tunegate.model.records import Launch
from tunegate.model.specs import Profile, RunSpec, arguments_for
from tunegate.model.workloads import Workload
from tunegate.profiles.comparing import compare, for_equal_work
from tunegate.profiles.timeline import profile_in
from tunegate.report.scope import shape
from tunegate.report.terminal import printable
from tunegate.store.records import edits, write_record
from tunegate.store.runs import PROFILE, Run
from tunegate.studies.explain import pairs_to_explain
from tunegate.system import children
from tunegate.system.files import shown
from tunegate.system.redaction import HIDDEN

BLOCKS = 6
# A trace grows by about 0.5 MB with each step.
_MOST_OUTPUT_TOKENS, _PACED_REQUESTS, _LEAST_REQUESTS = 64, 32, 4


def choose(
    run: Run,
    case: str | None = None,
    arm: str | None = None,
    against: str | None = None,
    workload: str | None = None,
    blocks: int = BLOCKS,
) -> Profile:
    """Of the pairs that `explain` compares, the one and the workload with a failed claim or the largest change."""
    failed = {(c.case, c.arm, c.workload) for c in run.record().claims if c.is_a_loss_of_speed}
    choices, known = [], set()
    for evidence, new, old in pairs_to_explain(run, case, arm, against):
        for name, load in evidence.case.identity.workloads.items():
            figures = [figure_of(evidence, each, name, load.speed_metric) for each in (new, old)]
            if None not in figures:
                known.add(name)
                loss = math.log(figures[0] / figures[1]) if figures[0] and figures[1] else 0
                if higher_is_better(load.speed_metric):
                    loss = -loss
                # Beside its baseline's build, an arm may have lost far less than it gains over the control.
                weight = (True, loss) if (evidence.case.name, new, name) in failed else (False, abs(loss))
                choices.append((weight, evidence.case.name, new, old, name))
    if not known:
        raise InvalidError(f"{shown(run.path)} has no workload that both arms served, so there is nothing to profile.")
    if workload and workload not in known:
        raise unknown("workload", workload, known)
    _, case, arm, against, workload = max(choice for choice in choices if workload in (None, choice[-1]))
    return Profile(case, arm, against, workload, blocks, str(run.case(case).new_profile_folder()))


def launch_by_its_command(run: Run, asked: Profile, env: Mapping[str, str] | None = None) -> None:
    """A run stores no secret and no path of a workload, so only what made its case can make that again."""
    spec = run.record().spec
    if spec.is_pytest:
        # Not its other words, which may name files that pytest would overwrite.
        words = ["-q", "-m", run.case(asked.case).record().hardware.name, *spec.files]
        program = ["-m", "pytest"]
    else:
        words, program = spec.words, ["-P", "-m", "tunegate", spec.program]
    if spec.program == "conformance" or HIDDEN in str(words):
        raise InputError(
            f"{shown(run.path)} does not store all that starts its arms. If that is a secret, put it in a variable."
        )
    again = RunSpec(program=spec.program, words=words, purpose=asked, baselines=spec.baselines)
    print(printable(f"Launching the arms of: {shlex.join([*spec.program_words, *words])}"), file=sys.stderr)
    status = children.run([sys.executable, *program, *arguments_for(again)], env, to_stderr=True)
    if status:
        kind = InvalidError if status == InvalidError.exit_status else InputError
        raise kind("The arms were not profiled. The lines above say why.")


def launch(case: Case, asked: Profile, progress: Callable[[str, str], None]) -> None:
    """In turns, since a profiler would count the time for which an arm is stopped."""
    for kind, name, known in (
        ("arm", asked.arm, case.arms),
        ("arm", asked.against, case.arms),
        ("workload", asked.workload, case.workloads),
    ):
        if name not in known:
            raise unknown(kind, name, known)
    arms = {name: case.arms[name] for name in (asked.against, asked.arm)}
    for name, arm in arms.items():
        if lack := obstacle(arm):
            raise UnavailableError(f"{name} cannot be profiled: {lack}")
    workloads = {asked.workload: shortened(case.workloads[asked.workload])}
    case = dataclasses.replace(case, arms=arms, workloads=workloads, tasks=(), costs=(), knob=None)
    context = Context(
        Run(Path(asked.folder)),
        deadline=asked.seconds and time.time() + asked.seconds,
        progress=progress,
        purpose=asked,
    )
    with context.held:
        loop = Loop(case, context, EngineRig(case, context, RigChoice.TURNS))
        (judged,) = loop.settle([Repeats(arms=list(arms), count=asked.blocks)])
    if not judged:
        raise InvalidError(str(judged.reason))


def shortened(workload: Workload) -> Workload:
    """One wave of requests, so that the batches keep their size."""
    if workload.request_rate or workload.trace or workload.capacity:
        wave = _PACED_REQUESTS
    else:
        wave = max(_LEAST_REQUESTS, workload.max_concurrency or workload.num_prompts or _PACED_REQUESTS)
    few = few_requests(workload, wave * (workload.turns or 1))
    output_len = workload.output_len and min(workload.output_len, _MOST_OUTPUT_TOKENS)
    return dataclasses.replace(few, output_len=output_len, warmup=min(workload.warmup, 1))


def conclude(run: Run, asked: Profile, names: Mapping[str, str] = {}) -> Comparison:
    """Compares the launches, and stores that in the run. `names` has what the user calls an arm."""
    evidence = Evidence.stored_in(Run(Path(asked.folder)).case(asked.case))
    control, tuned = zip(*evidence.blocks(asked.against, asked.arm), strict=True)
    before, after = ([launch.profiled.metrics for launch in arm if launch.profiled] for arm in (control, tuned))
    if unlike := work.unlike(asked.arm, after, asked.against, before):
        raise InvalidError(str(unlike))
    profiles = [
        [profile_in(evidence.folder / f"{each.arm}-{each.index}.profile") for each in arm] for arm in (control, tuned)
    ]
    waits = {}
    for metric in before[0]:
        role, _, name = metric.rpartition(".")
        if name in WAITS and all(metric in metrics for metrics in before + after):
            words = f"{WAITS[name]} in {role}" if role else WAITS[name]
            waits[words] = fmean(metrics[metric] for metrics in before), fmean(metrics[metric] for metrics in after)
    notes = [f"The load: {shape(evidence.case.identity.workloads[asked.workload])}. A profiler slows it."]
    if len(control[0].commands) > 1 or len(tuned[0].commands) > 1:
        notes.append("Times are means over the ranks of all servers. To see one server, give its traces to explain.")
    if evidence.case.hardware.gpus and not any(facts.kernels for facts in profiles[0][0].traces):
        notes.append("The profiler saw no kernel, so the time on the GPU counts as waiting on the host.")
    notes += _changes_since(Evidence.stored_in(run.case(asked.case)), [control[0], tuned[0]])
    comparison = replace(
        compare(*profiles, paired=True),
        arm=names.get(asked.arm, asked.arm),
        against=names.get(asked.against, asked.against),
        workload=asked.workload,
        per_request_ms=waits,
        notes=notes,
    )
    return write_record(Path(asked.folder, PROFILE), comparison)


def _changes_since(measured: Evidence, profiled: Sequence[Launch]) -> list[str]:
    notes = []
    for now in profiled:
        then = measured.worked(now.arm)[0]
        changes = edits(then, now)
        if then.build and now.build:
            changes += [difference.text for difference in since_build(then.build, now.build)]
        if changes:
            notes.append(f"Warning: {now.arm} is not what the run measured. Changed since: {'; '.join(changes)}.")
    return notes


def of_traces(control: Sequence[Path], tuned: Sequence[Path]) -> Comparison:
    """Each path is one launch: a trace, or a folder with one for each rank."""
    for side in (control, tuned):
        if len({path.resolve() for path in side}) < len(side):
            raise InputError("A trace is given twice for one arm. A copy is not another launch.")
    profiles, notes = for_equal_work([profile_in(path) for path in (*control, *tuned)])
    for path, profile in zip((*control, *tuned), profiles, strict=True):
        if len(profile.traces) > 1:
            notes.append(f"The {len(profile.traces)} traces in {path} count as the ranks of one launch.")
    return replace(compare(profiles[: len(control)], profiles[len(control) :], paired=False), notes=notes)
