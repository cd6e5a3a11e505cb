"""Everything that would stop or skew a case on this machine, found in seconds, each with its remedy.

An obstacle is certain: what needs it skips. A caution rests on a rule of thumb, so the suite says it and goes on.
"""

import os
import re
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec

from tunegate import accuracy
from tunegate.builds.environments import contents_of, python_of
from tunegate.builds.sources import SCRIPT_SUFFIXES
from tunegate.engines import checks_of, engine_named, install_of, models
from tunegate.engines.toolchains import Toolchain
from tunegate.errors import TunegateError
from tunegate.experiment.probes import profile
from tunegate.experiment.rigs.describing import describe
from tunegate.hosts import leases, machine
from tunegate.hosts.gpus import Gpu
from tunegate.hosts.kinds import host_of, started_arms
from tunegate.model.cases import Arm, Case
from tunegate.readers.workloads import identities
from tunegate.store import baselines
from tunegate.system import site

T = TypeVar("T")

_COMPILE_CACHE_BYTES = 10 * machine.GIB
_RUN_BYTES = machine.GIB
_ANSWER_SECONDS = 5


class Diagnosis(msgspec.Struct):
    cases: list[str]
    problems: list[str]
    profilers: list[str]  # what they lack. That stops no run


def diagnose(selected: Sequence[tuple[Case, Collection[str]]], runs: Path, baseline_folder: Path) -> Diagnosis:
    """Each case comes with the workloads and tasks that its tests need."""
    import huggingface_hub.errors  # noqa: F401  # here, because threads that import a package at once can deadlock

    questions: list[Callable[[], list[str]]] = []
    for case, needs in selected:
        questions += [partial(_obstacle, check) for check in _checks(case, needs)]
        questions.append(partial(_obstacle, partial(_check_baseline, case, baseline_folder)))
        questions.append(partial(cautions, case, runs))
    cases = [case for case, _ in selected]
    questions.append(partial(_unless_obstructed, partial(_profilers_lacks, cases)))
    *problems, lacks = _at_once(questions)
    return Diagnosis([case.name for case in cases], _distinct(problems), lacks)


def _profilers_lacks(cases: Sequence[Case]) -> list[str]:
    # Only these two decide, and the check of perf takes a moment.
    arms = {(arm.engine, host_of(arm).elsewhere): arm for case in cases for arm in case.arms.values()}
    return [f"{engine}: {lack}" for (engine, _), arm in arms.items() if (lack := profile.obstacle(arm))]


def _checks(case: Case, needs: Collection[str]) -> Iterator[Callable[[], object]]:
    """Those that the rig makes, without its downloads."""
    started = started_arms(case).values()
    if started:
        yield partial(leases.survey, case.hardware)
    for arm in started:
        yield from checks_of(arm)
    for name, workload in case.workloads.items():
        yield partial(identities, {name: workload})
    for task in case.tasks:
        if task.name in needs:
            yield from accuracy.checks(task)


def _check_baseline(case: Case, folder: Path) -> None:
    """A case need not have one. One that is there must open, and fit this machine."""
    baseline = baselines.load(baselines.path_of(folder, case.hardware.name, case.name))
    if baseline and started_arms(case):
        baselines.for_case(folder, describe(case, [leases.sketch(case.hardware, baseline.identity.device)]))


def _obstacle(check: Callable[[], object]) -> list[str]:
    try:
        check()
    except TunegateError as error:
        return [str(error)]
    return []


def cautions(case: Case, runs: Path) -> list[str]:
    started = started_arms(case).values()
    serving = [arm for arm in started if not arm.resolve_only]
    on_gpus = bool(case.hardware.gpus and started)
    gpus = leases.gpus_in_reach(case.hardware) if on_gpus else []
    driver_cuda = min((gpu.cuda for gpu in gpus if gpu.cuda), default=0)
    questions: list[Callable[[], Iterable[str]]] = [
        partial(_host_cautions, arm, on_gpus, driver_cuda) for arm in started
    ]
    questions += [partial(_script_cautions, arm) for arm in started]
    if on_gpus:
        questions += [
            partial(_tenant_cautions, gpus),
            *(partial(install_cautions, arm, driver_cuda) for arm in serving),
            partial(_download_cautions, serving),
            partial(machine.disk_cautions, Path.home() / ".cache", _COMPILE_CACHE_BYTES, "compiled kernels", "HOME"),
            partial(machine.disk_cautions, runs, _RUN_BYTES, "run folders", "TUNEGATE_RUNS"),
            partial(machine.memory_cautions, case.hardware),
            partial(machine.limit_cautions, case.hardware),
        ]
    return _distinct(_at_once([partial(_unless_obstructed, question) for question in questions]))


def unused_installs(suite: Collection[Case]) -> list[str]:
    """A mistyped name would leave the default build in force without a word."""
    named = [arm.install for case in suite for arm in case.arms.values() if arm.install]
    return [
        f"{variable} is set, but names no engine and no arm's install, so it is not used. Check its spelling."
        for variable in site.other_installs(named)
    ]


def _unless_obstructed(question: Callable[[], Iterable[str]]) -> list[str]:
    """What makes a question fail is an obstacle, and is named as one."""
    try:
        return list(question())
    except TunegateError:
        return []


def install_cautions(arm: Arm, driver_cuda: int) -> list[str]:
    """What may stop or skew the installed engine on a GPU."""
    install = install_of(arm)
    program = shutil.which(install.executable())
    if install.host.prefix or not (program and install.is_python_package):
        return []
    env = {**os.environ, "PATH": install.search_path(), **arm.env}
    if contents := contents_of([python_of(Path(program))], env, _ANSWER_SECONDS):
        return engine_named(arm.engine).package_cautions(arm, Toolchain(arm.engine, contents, env), driver_cuda)
    return [
        f"No Python beside {program} answered in time, so its CUDA, compiler and kernels were not checked. "
        "Name the engine's own environment as its install, and try again."
    ]


def _script_cautions(arm: Arm) -> Iterator[str]:
    """By their names, and so not for certain: a wrapper may look for a script elsewhere."""
    install = install_of(arm)
    commands: list[Sequence[str]] = []
    if install.host.has_our_files:
        commands += [process.command for process in arm.processes]
        commands.append([*arm.command, *arm.args] if arm.command else [])
    if install.recipe and install.recipe.kind == "git":
        commands.append(install.recipe.words[1:])
    for command in commands:
        for place, word in enumerate(command[1:]):
            is_a_script = word.endswith(SCRIPT_SUFFIXES) or (place == 0 and word.startswith(("./", "../", "/")))
            is_a_name = not re.search(r"[\s{=:]", word) and command[place] != "-m"
            if is_a_script and is_a_name and not os.access(word, os.F_OK) and not shutil.which(word):
                yield f"{command[0]} is given the script {word}, which is not there, as seen from {Path.cwd()}."


def _host_cautions(arm: Arm, on_gpus: bool, driver_cuda: int) -> list[str]:
    return host_of(arm).cautions(on_gpus, driver_cuda)


def _tenant_cautions(gpus: Sequence[Gpu]) -> Iterator[str]:
    if busy := leases.in_use(gpus):
        yield busy
    for gpu in gpus:
        if gpu.holds_page_cache:
            yield (
                f"{gpu.uuid} has {gpu.memory_used_mib} MiB in use and no process: most likely page cache, which "
                "can shrink the KV pool. Drop it, as root: sync; echo 3 >/proc/sys/vm/drop_caches"
            )


def _download_cautions(arms: Sequence[Arm]) -> Iterator[str]:
    named = _distinct(engine_named(arm.engine).models(arm) for arm in arms)
    absent = [model for model in named if models.lacks_weights(model)]
    for model in absent:
        if Path(model).is_absolute():
            yield f"The folder {model} lacks some or all of its weights. Copy it again."
        else:
            yield f"The weights of {model} are not cached, and GPUs would wait for them. Run: hf download {model}"
    size = sum(_at_once([partial(models.download_size, model) for model in absent]))
    yield from machine.disk_cautions(models.hub_cache(), size, "the weights", "HF_HOME")


def _at_once(questions: Sequence[Callable[[], T]]) -> list[T]:
    """Most of them wait for a program or the hub, so none may queue behind another."""
    with ThreadPoolExecutor(max(1, len(questions))) as pool:
        return list(pool.map(lambda question: question(), questions))


def _distinct(groups: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(text for group in groups for text in group))
