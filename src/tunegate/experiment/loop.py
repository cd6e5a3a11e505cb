"""The one loop: judge the open claims on the evidence, plan blocks, run them, store them."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from threading import Event

from filelock import FileLock
from msgspec.structs import replace

from tunegate.claims import rounds
from tunegate.claims.base import Claim, Open
from tunegate.claims.evidence import Evidence
from tunegate.claims.judging import conclude, judge
from tunegate.errors import InputError, StorageError, UnavailableError
from tunegate.experiment.forecast import Forecast
from tunegate.experiment.planner import OUT_OF_TIME, ClaimPlanner, Planner, Room, Stop, Wave, expected_seconds
from tunegate.experiment.rigs import Bench, Obstacles, Rig
from tunegate.experiment.rigs.describing import changes_of_case, identity_of
from tunegate.experiment.threads import side_by_side
from tunegate.model import roles
from tunegate.model.blocks import Block, Start
from tunegate.model.cases import Case
from tunegate.model.findings import Finding, JudgedClaim
from tunegate.model.records import CaseRecord, Launch
from tunegate.model.specs import Measure, Purpose, Smoke
from tunegate.store.records import write_record
from tunegate.store.runs import Run
from tunegate.system.files import shown


@dataclass(frozen=True)
class Context:
    """What the cases of one run share."""

    run: Run
    baselines: Path | None = None
    deadline: float | None = None  # as time.time() counts
    progress: Callable[[str, str], None] = lambda subject, detail: None
    on_judged: Callable[[Claim, JudgedClaim], None] = lambda claim, judged: None
    # Holds one case's folder and hardware at a time, since a case that waited for another here would wait for ever.
    held: ExitStack = field(default_factory=ExitStack)
    purpose: Purpose = field(default_factory=Measure)
    precision: float | None = None
    retry_invalid: bool = False  # the invalid launches of an earlier session
    cautions: Sequence[str] = ()  # about the whole suite


@dataclass(frozen=True)
class _Work:
    """What the launches of a wave do."""

    parts: Collection[str]  # workloads and tasks
    proportions: dict[str, float]  # as a block has them


def parts_of(case: Case) -> list[str]:
    return [*case.workloads, *(task.name for task in case.tasks)]


@contextmanager
def _naming_storage_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"The run cannot go on: {error}.") from error


class Loop:
    def __init__(
        self,
        case: Case,
        context: Context,
        rig: Rig,
        needs: Collection[str] | None = None,
        planner: Planner | None = None,
    ) -> None:
        """`needs` are the workloads and tasks that launches serve unasked, by default all.

        Any other is served while a claim about it is open.
        """
        self.case, self.context = case, context
        self.folder = context.run.case(case.name)
        self._rig, self._planner = rig, planner or ClaimPlanner(case)
        self._needs = set(parts_of(case) if needs is None else needs)
        self._asked, self._expected = set(self._needs), set(self._needs)
        self._claimed: set[str] = set()
        self._keeps_every_load = False  # for good, since claims are judged again when the run ends
        self._bench: Bench | None = None
        self._record: CaseRecord  # as it is stored, from the first `hold` on
        self._retry_invalid = context.retry_invalid
        self._launches: list[Launch] = []
        self._set_aside: list[Launch] = []

    def settle(self, claims: Sequence[Claim]) -> list[JudgedClaim]:
        """Run blocks until each claim has a verdict, or no further block can help."""
        for claim in claims:
            self._require(claim)
        while True:
            evidence = self.evidence()
            states = [judge(claim, evidence) for claim in claims]
            wishes = list(map(self._wish, claims, states))
            open_claims = [wish for wish in wishes if wish]
            step = self._plan(open_claims, evidence) if open_claims else Stop(None)
            if isinstance(step, Stop):
                return [
                    conclude(claim, state, evidence, step.reason) for claim, state in zip(claims, states, strict=True)
                ]
            unsettled = [claim for claim, wish in zip(claims, wishes, strict=True) if wish]
            with _naming_storage_errors():
                self._run(step, open_claims, self._work_for(step, unsettled, evidence))

    def expect(self, parts: Collection[str]) -> None:
        """Of its `needs`, claims that are still to come may want only these. Others are served until first judged."""
        self._expected = set(parts)

    def _work_for(self, wave: Wave, claims: Sequence[Claim], evidence: Evidence) -> _Work:
        parts = set(self._needs)
        if self._keeps_every_load:
            parts |= self._claimed & self.case.workloads.keys()
        elif all(evidence.made(arm) for arms in wave for arm in arms):
            parts -= self._claimed - self._expected
        parts.update(part for claim in claims for part in claim.parts())
        proportions = {}
        can_use_rounds = isinstance(self.context.purpose, Measure) and not all(c.reads_first_rounds for c in claims)
        for name, workload in self.case.workloads.items():
            if can_use_rounds and name in parts and not workload.capacity:
                metrics = [claim.metric for claim in claims if claim.part == name and claim.metric]
                proportions[name] = rounds.proportion(evidence, name, [workload.speed_metric, *metrics])
        return _Work(parts, proportions)

    def _wish(self, claim: Claim, state: Finding | Open) -> Open | None:
        """A claim that has its verdict may still want blocks, to be as sharp as the run was asked to be."""
        if isinstance(state, Open):
            return state
        return claim.sharpening(state, self.context.precision) if self.context.precision else None

    def ask(self, claims: Sequence[Claim]) -> list[JudgedClaim]:
        """Settle claims, and put them on the run's record."""
        results = self.settle(claims)
        for claim, judged in zip(claims, results, strict=True):
            self.context.on_judged(claim, judged)
        return results

    def check(self) -> Obstacles:
        """Raises for missing hardware, and for a mistake in any arm."""
        obstacles = self._rig.check(self._asked)
        if self._planner.skips_broken_arms:
            return Obstacles(tasks=obstacles.tasks)
        for error in obstacles.arms.values():
            if not isinstance(error, UnavailableError):
                raise error
        return obstacles

    def workloads(self) -> list[str]:
        """Those that launches serve unasked, or else all."""
        return [name for name in self.case.workloads if name in self._needs] or list(self.case.workloads)

    def usable_arms(self) -> list[str]:
        blocked = self.check().arms
        return [arm for arm in self.case.serving_arms if arm not in blocked and not roles.is_live_twin(arm)]

    def evidence(self) -> Evidence:
        self.hold()
        return Evidence(self._record, tuple(self._launches), self.folder.path, self.context.baselines, self._set_aside)

    def hold(self) -> Bench:
        """Take the case's folder and its hardware, until `release` or until another case takes its own."""
        if self._bench is not None:
            return self._bench
        self.check()
        self.context.held.close()
        with _naming_storage_errors(), ExitStack() as stack:
            self.folder.path.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(self.folder.path / ".lock"))
            known = self._take_up()
            stack.callback(self._let_go)
            bench = self._rig.hold(known)
            self._record = self._continued(known, bench.record) if known else bench.record
            if self._record != known:
                write_record(self.folder.record_path, self._record)
            if self._retry_invalid:
                self.folder.set_aside_invalid()
                self._retry_invalid = False
            self._launches, self._set_aside = self.folder.launches(), self.folder.set_aside()
            self._bench = bench
            self.context.held.push(stack.pop_all())
        return bench

    def release(self) -> None:
        if self._bench is not None:
            self.context.held.close()

    def _let_go(self) -> None:
        self._bench = None
        self._rig.release()

    def require_resumable(self) -> None:
        """Raises as `hold` would for a folder of other arms or hardware. It takes nothing, and changes nothing."""
        if self._has_evidence() and (known := self._take_up()):
            self._must_start_over(known, self._rig.preview(known))

    def _take_up(self) -> CaseRecord | None:
        """The record of an earlier session, if any. The case gets the arms that were proposed then."""
        if not self.folder.record_path.exists():
            return None
        known = self.folder.record()
        self._admit(known.identity.arms)
        return known

    def _admit(self, arms: Collection[str]) -> None:
        self.case = self._planner.propose(self.case, arms)
        self._rig.extend(self.case)

    def _has_evidence(self) -> bool:
        return any(not launch.problems for launch in (*self.folder.launches(), *self.folder.set_aside()))

    def _must_start_over(self, known: CaseRecord, record: CaseRecord) -> bool:
        """Whether the case has changed since `known`. Raises if starting over would lose evidence."""
        changes = changes_of_case(known, record)
        launches = self.folder.launches()
        launches += [launch for launch in self.folder.set_aside() if not launch.problems]
        for arm in self.case.arms:
            if made := [launch for launch in launches if launch.arm == arm]:
                changes += self._rig.changes_since(made)
        if changes and self._has_evidence():
            raise InputError(
                f"{shown(self.folder.path)} was measured with other arms, builds, workloads or hardware than "
                f"{self.case.name} has now, so it cannot be resumed. Changed: {', '.join(changes)}. Start a new run."
            )
        return bool(changes)

    def _continued(self, known: CaseRecord, record: CaseRecord) -> CaseRecord:
        if self._must_start_over(known, record):
            self.folder.start_over()
            return record
        return replace(
            record,
            gpu_uuids=list(dict.fromkeys([*known.gpu_uuids, *record.gpu_uuids])),
            cautions=list(dict.fromkeys([*known.cautions, *record.cautions])),
        )

    def _require(self, claim: Claim) -> None:
        self._asked.update(claim.parts())
        self._claimed.update(claim.parts())
        self._keeps_every_load |= claim.rests_on_every_load
        obstacles = self.check()
        for arm in claim.needs():
            if arm in obstacles.arms:
                raise obstacles.arms[arm]
        if claim.part in obstacles.tasks:
            raise obstacles.tasks[claim.part]
        if claim.parts() and isinstance(self.context.purpose, Smoke):
            raise UnavailableError("A smoke run judges no speed and no accuracy.")

    def _plan(self, open_claims: Sequence[Open], evidence: Evidence) -> Wave | Stop:
        bench = self.hold()
        if not bench.slots:
            return Stop(bench.why_no_slot)
        room = Room(self.usable_arms(), bench.slots, self._seconds_left())
        step = self._planner.next(open_claims, evidence, room)
        if isinstance(step, list) and expected_seconds(step[0], evidence) >= room.seconds:
            return OUT_OF_TIME
        return step

    def _add_arms(self, proposed: Collection[str]) -> None:
        """To the record before any launch, so that a resumed run finds them there."""
        self._admit(proposed)
        identity = self._record.identity
        arms = {name: identity.arms.get(name) or identity_of(arm) for name, arm in self.case.arms.items()}
        record = replace(self._record, identity=replace(identity, arms=arms), knob=self.case.knob)
        self._record = write_record(self.folder.record_path, record)

    def _seconds_left(self) -> float:
        return math.inf if self.context.deadline is None else self.context.deadline - time.time()

    def _run(self, wave: Wave, open_claims: Sequence[Open], work: _Work) -> None:
        if proposed := set().union(*wave) - self.case.arms.keys():
            self._add_arms(proposed)
        blocks, cancelled = self._blocks(wave, open_claims, work), Event()
        first, last = blocks[0].number, blocks[-1].number
        which = f"block {first}" if first == last else f"blocks {first} to {last}"
        likely = self._planner.likely_launches(open_claims, self.evidence())
        forecast = Forecast(wave, likely, self._launches, self._seconds_left())

        def progress(detail: str) -> None:
            self.context.progress(f"{self.case.name}: {which}", f"{detail} ({forecast})")

        def run_block(block: Block) -> None:
            with closing(self._rig.run(block, progress, cancelled)) as launches:
                for launch in launches:
                    self._launches.append(self.folder.add(launch))
                    forecast.add(launch)
                    # A case's first block was planned blind. Past the budget, it ends as soon as it holds a pair.
                    if launch.position and launch.rig == "turns" and self._seconds_left() <= 0:
                        return

        try:
            side_by_side([partial(run_block, block) for block in blocks], cancelled)
        finally:
            self._launches.sort(key=lambda launch: (launch.block, launch.position))

    def _blocks(self, wave: Wave, open_claims: Sequence[Open], work: _Work) -> list[Block]:
        last_block = 0
        indices: Counter[str] = Counter()
        for launch in (*self._launches, *self._set_aside):
            last_block = max(last_block, launch.block)
            indices[launch.arm] = max(indices[launch.arm], launch.index)
        answered: defaultdict[str, set[str]] = defaultdict(set)
        for launch in self._launches:
            if not launch.setback:
                answered[launch.arm].update(launch.evaluations)
        blocked = self.check().tasks
        tasks = [task.name for task in self.case.tasks if task.name in work.parts and task.name not in blocked]
        workloads = [name for name in self.case.workloads if name in work.parts]
        # The reference scores the arm under test unasked, so that a later claim on that needs no launch of its own.
        scorings = {(self.case.reference, roles.subject(self.case.serving_arms))}
        scorings.update(pair for claim in open_claims for pair in claim.scorings)
        is_try = any(claim.is_try for claim in open_claims)
        blocks = []
        for slot, arms in enumerate(wave):
            if is_try:
                scorings.update((self.case.reference, arm) for arm in arms)
            starts = []
            for arm in arms:
                indices[arm] += 1
                # Each arm answers its tasks once. The slots share that work, so that none waits for another.
                its_slots = [number for number, others in enumerate(wave) if arm in others]
                its_turn = its_slots[wave[its_slots[0]].index(arm) % len(its_slots)]
                answers_here = slot == its_turn and not (is_try or roles.is_live_twin(arm))
                unanswered = [task for task in tasks if answers_here and task not in answered[arm]]
                writers = sorted(writer for scorer, writer in scorings if scorer == arm != writer)
                starts.append(Start(arm, indices[arm], unanswered, writers))
            blocks.append(Block(last_block + 1 + slot, slot, starts, workloads, work.proportions, is_try))
        return blocks
