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

    def loop(
        self, case: Case, needs: Collection[str] | None = None, planner: Planner | None = None, *, lazy: bool = False
    ) -> Loop:
        """`needs` are the workloads and tasks that launches serve, by default all. `lazy` installs arms when needed."""
        context = replace(self.context, purpose=self.spec.purpose, cautions=unused_installs(self.suite))
        if isinstance(self.spec.purpose, Smoke):
            case = smoke.shrunk(case)
        else:
            case, context = self._with_live_twin(case, context)
        return Loop(case, context, self._rig(case, context, lazy=lazy), needs, planner)

    @property
    def source(self) -> Run:
        """The run that has the launches so far."""
        if isinstance(self.spec.purpose, Rejudge):
            return Run(Path(self.spec.purpose.source))
        return self.context.run

    def _with_live_twin(self, case: Case, context: Context) -> tuple[Case, Context]:
        folder = self.source.case(case.name)
        known = folder.record() if folder.record_path.exists() else None
        install = partial(self._rig(case, context).check, ())
        case, why_no_twin = with_live_twin(case, context.baselines, known, install)
        if why_no_twin:
            context = replace(context, cautions=[*context.cautions, why_no_twin])
        return case, context

    def _rig(self, case: Case, context: Context, *, lazy: bool = False) -> Rig:
        if isinstance(self.spec.purpose, Rejudge):
            return StoredRig(case, self.source, context.run)
        return EngineRig(case, context, RigChoice(self.spec.rig), self.spec.slots, self.uncaptured, lazy=lazy)
