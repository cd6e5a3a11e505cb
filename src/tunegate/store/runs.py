"""The run folder: run.json, and for each case a folder with case.json, its launches and their logs."""

import secrets
import subprocess
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from tunegate import __version__
from tunegate.errors import InputError
from tunegate.model.outcomes import Ruling, RunRecord, rule
from tunegate.model.profiles import Comparison
from tunegate.model.records import CaseRecord, Launch, Setback
from tunegate.model.specs import Rejudge, RunSpec
from tunegate.store.records import read_record, read_records, write_record
from tunegate.system import children
from tunegate.system.redaction import learn_from

PROFILE = "profile.json"


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def commit_of(folder: Path) -> str:
    """Empty outside a git checkout."""
    try:
        done = children.output(["git", "rev-parse", "--verify", "--quiet", "HEAD"], cwd=folder, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.strip()


@dataclass(frozen=True)
class CaseFolder:
    path: Path

    @property
    def record_path(self) -> Path:
        return self.path / "case.json"

    def record(self) -> CaseRecord:
        return read_record(self.record_path, CaseRecord)

    def launches(self) -> list[Launch]:
        """Finished launches, in the order of their blocks."""
        return self._in_order("*.launch.json")

    def set_aside(self) -> list[Launch]:
        """Invalid launches that a resumed run tried again."""
        return self._in_order("*.invalid.json")

    def _in_order(self, pattern: str) -> list[Launch]:
        launches = read_records(self.path.glob(pattern), Launch)
        return sorted(launches, key=lambda launch: (launch.block, launch.position))

    def spoiled(self) -> list[Launch]:
        """Every launch that went wrong, whether or not a later one made up for it."""
        return [*self.set_aside(), *(launch for launch in self.launches() if launch.all_problems())]

    def new_profile_folder(self) -> Path:
        """It has no run.json, so that nothing can take its launches for a run's."""
        return Run.new(self.path / "profiles").path

    def profiles(self) -> list[Comparison]:
        """Oldest first."""
        return read_records(self.path.glob(f"profiles/*/{PROFILE}"), Comparison)

    def start_over(self) -> None:
        """For a case that has changed before any launch of it counted. Its replies so far are another arm's."""
        for path in self.path.glob("*.replies.jsonl"):
            path.unlink()
        for launch in self.launches():
            self._set_aside(launch)

    def _set_aside(self, launch: Launch) -> None:
        stem = f"{launch.arm}-{launch.index}"
        (self.path / f"{stem}.launch.json").rename(self.path / f"{stem}.invalid.json")

    def set_aside_invalid(self) -> None:
        """So that a resumed run tries them again. They stay in the folder."""
        launches = self.launches()
        crashes = Counter(launch.arm for launch in launches if launch.setback is Setback.CRASH)
        for launch in launches:
            # A single crash has had its retry, and must still count if the arm crashes again.
            if launch.all_problems() and not (launch.setback is Setback.CRASH and crashes[launch.arm] == 1):
                self._set_aside(launch)

    def add(self, launch: Launch, *, set_aside: bool = False) -> Launch:
        """Gives the launch as it was stored."""
        kind = "invalid" if set_aside else "launch"
        return write_record(self.path / f"{launch.arm}-{launch.index}.{kind}.json", launch)


@dataclass(frozen=True)
class Run:
    path: Path

    @classmethod
    def new(cls, parent: Path) -> "Run":
        """Names a folder that `start` will make."""
        return cls(parent / f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}")

    @classmethod
    def open(cls, path: Path) -> "Run":
        run = cls(path)
        if not run.exists():
            raise InputError(f"{path} is not a run folder: it has no run.json.")
        return run

    @classmethod
    def with_evidence(cls, path: Path) -> "Run":
        run = cls.open(path.absolute())
        if run.record().smoke:
            raise InputError(f"{path} is a smoke run, whose launches prove nothing. Start a new run.")
        return run

    @classmethod
    def to_resume(cls, path: Path, program: str) -> "Run":
        run = cls.with_evidence(path)
        record = run.record()
        if record.spec.program != program:
            raise InputError(f"{path} was not made by `{program}`, but by `{record.spec.program}`. Use that.")
        if record.rejudged:
            raise InputError(f"{path} only judged the launches of {record.rejudged} again. Resume that run.")
        return run

    @classmethod
    def all_in(cls, parent: Path) -> list["Run"]:
        """Newest first."""
        files = sorted(parent.glob("*/run.json"), key=lambda path: path.stat().st_mtime, reverse=True)
        return [cls(path.parent) for path in files]

    def exists(self) -> bool:
        return (self.path / "run.json").is_file()

    def start(self, spec: RunSpec) -> None:
        """Make the folder, or take it up again. A run that judges another keeps that one's date and commit."""
        learn_from(spec.words)
        if self.exists():
            self.update(spec=spec, tunegate_version=__version__, finished=False)
            return
        started, commit, head_commit = now(), commit_of(Path.cwd()), None
        if isinstance(spec.purpose, Rejudge):
            source = Run(Path(spec.purpose.source)).record()
            started, commit, head_commit = source.started, source.commit, source.head_commit
        record = RunRecord(
            started=started, spec=spec, tunegate_version=__version__, commit=commit, head_commit=head_commit
        )
        write_record(self.path / "run.json", record)

    def record(self) -> RunRecord:
        return read_record(self.path / "run.json", RunRecord)

    def update(self, **changes: object) -> None:
        write_record(self.path / "run.json", msgspec.structs.replace(self.record(), **changes))

    def case(self, name: str) -> CaseFolder:
        return CaseFolder(self.path / name)

    def cases(self) -> list[CaseFolder]:
        return [CaseFolder(path.parent) for path in sorted(self.path.glob("*/case.json"))]


def ruling_on(runs: Sequence[Run], commit: str = "") -> Ruling:
    spoiled = [launch for run in runs for folder in run.cases() for launch in folder.spoiled()]
    crashes = sum(launch.setback is Setback.CRASH for launch in spoiled)
    return rule([run.record() for run in runs], crashes=crashes, commit=commit)
