"""Which columns of a sweep are its hardware, its workload, its value and its throughput."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tunegate.errors import InputError
from tunegate.readers.numbers import CRASHED, NOT_MEASURED, number_in
from tunegate.readers.tables import without_unit

HARDWARE = ("hardware", "gpu_info", "cpu_info")
THROUGHPUT = ("throughput", "avg_ts", "t/s", "output_throughput")
LATENCIES = ("mean_e2el_ms", "median_e2el_ms")
_WORKLOAD = re.compile(
    r"(max_)?concurrency|conc|users|(request_)?rate|qps|burstiness|num_prompts|isl|osl|test|workload|scenario"
    r"|(random_)?(input|output|prompt|gen|completion)_(len|length|tokens)|n_(prompt|gen|depth)"
    r"|model(_id|_filename)?|dataset(_name)?"
)
_SUBJECT = re.compile(
    r"bench(mark)?|name|metric|case|arm|backend|engine|[tdep]p|batch(_size)?|dtype|label|size|params|model_\w+"
)
_PACE = re.compile(r"((target|offered|fixed|arrival|req|requests?)_)?(rate|qps|rps)")
_REPEAT_WORD = r"(run|rep|repeat|repetition|trial|launch|iteration|attempt)"
_REPEAT = re.compile(rf"{_REPEAT_WORD}(_(number|id))?|#|seed")
# They say where or when a launch was made, so rows that differ in them and agree in throughput are repeats.
_ORIGIN = re.compile(
    r"(ci_|slurm_)?(host|node|machine|instance|runner|pod|container|job|pipeline|workflow)_?(name|id)?"
    r"|(build|commit|gpu)_id|user|author|commit|sha|title"
)
_LOAD_WORD = r"(concurren[a-z]+|conc|streams|users|rate|qps|rps|isl|osl|input|output|prompts?|tokens|batch( size)?)"
_TITLE_OF_WORK = re.compile(rf"\b{_LOAD_WORD}\W*\d|\dk?\W*{_LOAD_WORD}\b")
_TITLE_OF_REPEAT = re.compile(rf"({_REPEAT.pattern})\W*(\d|$)")
# Not before a word, as in "Run 8 clients".
_REPEAT_IN_TITLE = re.compile(
    rf"[(\[]?\b{_REPEAT_WORD}[ #:=-]{{0,2}}\d+(( of |/)\d+)?"
    r"([)\]]|(?= ?([,;:|-]|$)))",
    re.IGNORECASE,
)
_NO_SETTING = re.compile(
    r"(.*_)?(ms|ns|ts|throughput|goodput|duration|date|time|timestamp|ttft|tpot|itl|e2el|latency|notes?|comments?)"
    r"|(std|stddev|total|mean|median|avg|spec_decode|accept|model)(_.*)?|completed|failed|rtfx|label|size|params"
    r"|max_output_tokens_per_s|max_concurrent_requests|tokenizer_id"
)
# Repeats of one launch seldom differ by more.
MOST_NOISE = 1.25


@dataclass(frozen=True)
class Columns:
    """Those that the user has named."""

    hardware: str | None = None
    values: Sequence[str] = ()
    throughput: str | None = None
    workloads: Sequence[str] = ()

    @property
    def throughput_names(self) -> Sequence[str]:
        return [self.throughput] if self.throughput else THROUGHPUT

    @property
    def named(self) -> list[str]:
        return [name for name in (self.hardware, *self.values, self.throughput, *self.workloads) if name]


@dataclass
class Row:
    line: int
    cells: dict[str, str]  # by heading, in lower case
    title: str = ""  # the text above its table
    source: str = ""  # its file

    @property
    def label(self) -> str:
        """One for all repeats of the same work."""
        if self.is_titled_as_work:
            return _REPEAT_IN_TITLE.sub("", self.title).strip(" ,;:-")
        return self.title or self.source

    @property
    def is_paced(self) -> bool:
        return any(number_in(self.cells.get("request_rate", ""), mark) for mark in ".,")

    @property
    def is_titled_as_work(self) -> bool:
        return bool(_TITLE_OF_WORK.search(self.title[:200].lower()))

    @property
    def is_titled_as_repeat(self) -> bool:
        return bool(_TITLE_OF_REPEAT.match(self.title[:200].lower())) and not self.is_titled_as_work


@dataclass
class Launch:
    path: Path
    line: int
    machine: str  # its hardware, and its workload if there are several
    value: str
    cell: str  # the throughput as it is written
    others: dict[str, str] = field(default_factory=dict)  # cells that may be a setting, and have no known job
    has_hardware: bool = True
    throughput: float | None = None
    written_value: str = ""
    is_latency: bool = False  # the cell is one, and its inverse stands for the throughput


def launches_in(path: Path, rows: Sequence[Row], columns: Columns, all_rows: Sequence[Row]) -> list[Launch]:
    """`all_rows` are those of every file, since a workload may hold still in each file and differ between them."""
    if not rows:
        return []
    headings = list(dict.fromkeys(heading for row in rows for heading in row.cells))

    def key(name: str) -> str:
        for spelling in (name.lower(), without_unit(name)):
            if spelling in headings:
                return spelling
        raise InputError(f"{path} has no column {name}. Its columns are: {', '.join(headings[:60])}.")

    throughput = key(next((name for name in columns.throughput_names if name in headings), columns.throughput_names[0]))
    hardware = [key(columns.hardware)] if columns.hardware else [name for name in HARDWARE if name in headings]
    taken = {throughput, *hardware, *map(key, columns.named)}

    def hardware_of(row: Row) -> str:
        named = (" ".join(row.cells.get(name, "").split()) for name in hardware)
        return next(filter(None, named), "") if hardware else row.label

    machines = {hardware_of(row).casefold() for row in rows}
    peers = [row for row in all_rows if hardware_of(row).casefold() in machines]
    varying = [name for name in headings if name not in taken and _varies(name, peers)]
    # A file's one title may say anything, so only one that names a load sets it apart from other files.
    titled_as_work = [row for row in peers if row.is_titled_as_work]
    is_split_by_title = _has_several_titles(rows, hardware_of) or _has_several_titles(titled_as_work, hardware_of)
    workloads = [*map(key, columns.workloads), *(name for name in varying if _WORKLOAD.fullmatch(_word(name)))]
    settings = [name for name in varying if name not in workloads and _may_be_a_setting(name)]
    values = list(map(key, columns.values)) or _value_columns(path, headings, settings, workloads)
    may_be_paced = not columns.throughput and "request_rate" not in values
    latency = _latency_column(path, rows, throughput) if may_be_paced else None
    launches = []
    for row in rows:
        cells = {name: " ".join(row.cells.get(name, "").split()) for name in headings}
        machine = hardware_of(row)
        value = " ".join(cells[name] for name in values).strip()
        if cells[throughput] and not (machine and value):
            raise InputError(f"{path}, line {row.line}: the {'value' if machine else 'hardware'} is empty.")
        if is_split_by_title:
            machine = f"{machine}, {row.label}"
        machine = ", ".join([machine, *(f"{name} {cells[name]}" for name in workloads)])
        others = {name: cells[name] for name in settings if name not in values}
        if row.title and not row.is_titled_as_repeat:
            others.setdefault("title", row.label.casefold())
        launch = Launch(path, row.line, machine, value, cells[throughput], others, bool(hardware))
        if latency and row.is_paced:
            launch.machine += ", by latency"
            if _has_figure(launch.cell):
                launch.cell, launch.is_latency = cells[latency], True
        launches.append(launch)
    return launches


def _has_figure(cell: str) -> bool:
    return cell.lower() not in (*NOT_MEASURED, *CRASHED)


def _latency_column(path: Path, rows: Sequence[Row], throughput: str) -> str | None:
    """At a fixed rate, every value that keeps up has the client's throughput. Only latency tells them apart."""
    paced = [row for row in rows if row.is_paced and _has_figure(row.cells.get(throughput, ""))]
    for name in LATENCIES:
        if all(_has_figure(row.cells.get(name, "")) for row in paced):
            return name
    raise InputError(
        f"{path} was measured at a fixed request_rate, which sets the throughput, and has no {LATENCIES[0]}. "
        f"If the rate was more than the server could take, rank with --throughput {throughput}."
    )


def _varies(heading: str, rows: Sequence[Row]) -> bool:
    return len({row.cells[heading] for row in rows if heading in row.cells}) > 1


def _has_several_titles(rows: Sequence[Row], hardware_of: Callable[[Row], str]) -> bool:
    """One machine's tables under "Concurrency 8" and "Concurrency 64" are other work. "Run 1" and "Run 2" are not."""
    titled = {(hardware_of(row).casefold(), row.label.casefold()) for row in rows if not row.is_titled_as_repeat}
    return len(titled) > len({machine for machine, _ in titled})


def _word(heading: str) -> str:
    return re.sub(r"[ -]+", "_", heading)


def names_a_workload(heading: str) -> bool:
    return bool(_WORKLOAD.fullmatch(_word(without_unit(heading)))) or names_a_pace(heading)


def names_a_pace(heading: str) -> bool:
    return bool(_PACE.fullmatch(_word(without_unit(heading))))


def names_the_work(heading: str) -> bool:
    return names_a_workload(heading) or bool(_SUBJECT.fullmatch(_word(without_unit(heading))))


def may_label_a_row(heading: str) -> bool:
    return names_the_work(heading) or _may_be_a_setting(without_unit(heading))


def _may_be_a_setting(heading: str) -> bool:
    return bool(heading) and not (_REPEAT.fullmatch(_word(heading)) or _NO_SETTING.fullmatch(_word(heading)))


def _value_columns(path: Path, headings: list[str], settings: list[str], workloads: list[str]) -> list[str]:
    if "value" in headings:
        return ["value"]
    if len(settings) == 1:
        return settings
    choices = ", ".join((settings or workloads or headings)[:60])
    raise InputError(f"{path} does not show which column was swept. Name it with --value. It may be: {choices}.")


def check_no_hidden_workload(launches: Sequence[Launch]) -> None:
    """Rows count as repeats only if no other column may have made them different work."""
    values_under: dict[tuple[str, str], set[str]] = {}
    for launch in launches:
        for entry in launch.others.items():
            values_under.setdefault(entry, set()).add(launch.value)
    firsts: dict[tuple[str, str], Launch] = {}
    for launch in launches:
        if not launch.throughput:
            continue
        first = firsts.setdefault((launch.machine, launch.value), launch)
        ratio = launch.throughput / (first.throughput or launch.throughput)
        is_near = launch.has_hardware and 1 / MOST_NOISE < ratio < MOST_NOISE
        for name, cell in launch.others.items():
            earlier = first.others.get(name, cell)
            if cell == earlier or (is_near and _ORIGIN.fullmatch(_word(name))):
                continue
            # A measured figure, such as a deviation, does not come again under other values.
            recurring = [len(values_under[name, label]) > 1 for label in (cell, earlier)]
            is_setting = all(recurring) if is_near else any(recurring)
            if is_setting:
                remedy = "Put the work in a column and name that" if name == "title" else "Name its column"
                raise InputError(
                    f"{first.path}, line {first.line}, and {launch.path}, line {launch.line}, have the value "
                    f"{launch.value}, and differ in {name}. "
                    f"{remedy} with --hardware, --workload or --value, or remove the {name} if they are repeats."
                )
