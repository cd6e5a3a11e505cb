"""Sets a run up, in the same way for pytest and for the commands: it takes a spec, and gives loops."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tunegate.experiment import smoke
from tunegate.experiment.doctor import unused_installs
from tunegate.experiment.live import with_live_twin
from tunegate.experiment.loop import Context, Loop
from tunegate.experiment.planner import Planner
from tunegate.experiment.rigs import Rig
from tunegate.experiment.rigs.engines import EngineRig, RigChoice
from tunegate.experiment.rigs.stored import StoredRig
from tunegate.model.cases import Case
from tunegate.model.specs import Rejudge, RunSpec, Smoke
from tunegate.store.runs import Run


@dataclass(frozen=True)
class Session:
    spec: RunSpec
    context: Context
    suite: Collection[Case]  # every case, selected or not
    # Entered while a set-up shows its own progress bars.
    uncaptured: Callable[[], AbstractContextManager[object]] = nullcontext

    def loop(self, case: Case, needs: Collection[str] | None = None, planner: Planner | None = None) -> Loop:
        """`needs` are the workloads and tasks that launches serve. The default is all."""
        context = replace(
            self.context, purpose=self.spec.purpose, precision=self.spec.precision, cautions=unused_installs(self.suite)
        )
        if isinstance(self.spec.purpose, Smoke):
            case = smoke.shrunk(case)
        elif context.baselines:
            folder = self._source.case(case.name)
            known = folder.record() if folder.record_path.exists() else None
            case, why_no_twin = with_live_twin(case, context.baselines, known, partial(self._install, case))
            if why_no_twin:
                context = replace(context, cautions=[*context.cautions, why_no_twin])
        return Loop(case, context, self._rig(case, context), needs, planner)

    @property
    def _source(self) -> Run:
        """The run that has the launches so far."""
        if isinstance(self.spec.purpose, Rejudge):
            return Run(Path(self.spec.purpose.source))
        return self.context.run

    def _install(self, case: Case) -> None:
        self._rig(case, self.context).check(())

    def _rig(self, case: Case, context: Context) -> Rig:
        if isinstance(self.spec.purpose, Rejudge):
            return StoredRig(case, self._source, context.run)
        return EngineRig(case, context, RigChoice(self.spec.rig), self.spec.slots, self.uncaptured)
