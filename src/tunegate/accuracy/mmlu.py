"""MMLU's test questions, from the hub or a folder, a draw that depends on neither, and their wording."""

import csv
import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tunegate.errors import InputError, UnavailableError
from tunegate.system import site
from tunegate.system.lines import text_lines

QUESTIONS = 14_042
LETTERS = ("A", "B", "C", "D")
_MAX_FILE_BYTES = 64 * 2**20
_HUB_FILE = ("cais/mmlu", "all/test-00000-of-00001.parquet")

Row = tuple[str, ...]  # subject, question, four choices, and the right letter


@dataclass(frozen=True)
class Question:
    id: str
    subject: str
    text: str
    choices: Sequence[str]
    answer: str

    def one_token_prompt(self) -> str:
        topic = self.subject.replace("_", " ")
        return f"An exam question in {topic}, with one right option.\n\n{self._listing()}\nAnswer:"

    def reasoning_prompt(self) -> str:
        return (
            f"{self._listing()}\n\nExactly one option is right. Work out which, showing your reasoning. "
            'Then finish with a line of its own that reads "Answer: X", with the letter of that option for X.'
        )

    def _listing(self) -> str:
        return "{}\nA. {}\nB. {}\nC. {}\nD. {}".format(self.text, *self.choices)


def load() -> list[Question]:
    folder = site.path("MMLU_DIR")
    rows = list(read_folder(folder) if folder else _parquet_rows(Path(_from_the_hub(download=True))))
    if len(rows) != QUESTIONS:
        raise InputError(
            f"{folder or _HUB_FILE[0]} has {len(rows):,} test questions in {len({row[0] for row in rows})} "
            f"subjects. MMLU has {QUESTIONS:,} in 57, and a draw from a part of it would not be comparable."
        )
    return identify(rows)


def check() -> None:
    """Raises as `load` would, and downloads nothing."""
    if site.path("MMLU_DIR"):
        load()
    else:
        _from_the_hub(download=False)


def identify(rows: Sequence[Row]) -> list[Question]:
    """Ids come from the content, so they are the same in every copy."""
    seen: Counter[str] = Counter()
    questions = []
    for row in rows:
        subject, text, *choices, answer = cells = [cell.replace("\r\n", "\n").strip() for cell in row]
        content = "\0".join(" ".join(cell.split()) for cell in cells)
        name = f"{subject}/{hashlib.sha256(content.encode()).hexdigest()[:8]}"
        seen[name] += 1
        if seen[name] > 1:
            name += f"-{seen[name]}"
        questions.append(Question(name, subject, text, choices, answer))
    return questions


def draw(questions: Sequence[Question], n: int, seed: int) -> list[Question]:
    if n > len(questions):
        raise InputError(f"n is {n:,}, and there are only {len(questions):,} questions.")
    return sorted(questions, key=lambda question: hashlib.sha256(f"{seed} {question.id}".encode()).digest())[:n]


def read_folder(folder: Path) -> Iterator[Row]:
    for pattern in (
        *("*_test.csv", "test/*_test.csv", "data/test/*_test.csv"),
        *("test*.parquet", "all/test*.parquet", "*/test*.parquet"),
    ):
        if paths := sorted(path for path in folder.glob(pattern) if not path.name.startswith(".")):
            for path in paths:
                yield from _csv_rows(path) if path.suffix == ".csv" else _parquet_rows(path)
            return
    raise InputError(f"TUNEGATE_MMLU_DIR is {folder}, which has no test/*_test.csv and no all/test*.parquet.")


def _csv_rows(path: Path) -> Iterator[Row]:
    reader = csv.reader(text_lines(path, max_bytes=_MAX_FILE_BYTES), strict=True)
    line = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                if len(cells) != 6 or cells[5].strip().upper() not in LETTERS:
                    raise csv.Error(f"it has {len(cells)} cells and ends with {cells[-1][-20:]!r}")
                yield path.name.removesuffix("_test.csv"), *cells[:5], cells[5].upper()
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: {error}. A row is a question, four choices and a letter from A to D, "
            "separated by commas, with no header."
        ) from error


def _parquet_rows(path: Path) -> Iterator[Row]:
    from pyarrow import ArrowException, parquet

    try:
        records = parquet.read_table(path).to_pylist()
    except (ArrowException, OSError) as error:
        raise InputError(f"{path} is not a readable parquet file: {error}") from error
    for number, record in enumerate(records, 1):
        cells = [record.get("subject") or path.parent.name, record.get("question"), *(record.get("choices") or ())]
        if len(cells) != 6 or not all(isinstance(c, str) for c in cells) or record.get("answer") not in range(4):
            raise InputError(f"{path}, row {number}: it needs a question, four choices and an answer from 0 to 3.")
        yield *cells, LETTERS[int(record["answer"])]


def _from_the_hub(*, download: bool) -> str:
    """The file's path. Empty if it is there to be had, and was not downloaded."""
    import huggingface_hub as hub

    if isinstance(cached := hub.try_to_load_from_cache(*_HUB_FILE, repo_type="dataset"), str):
        return cached
    try:
        # A download retries for minutes where there is no network. This does not.
        hub.get_hf_file_metadata(hub.hf_hub_url(*_HUB_FILE, repo_type="dataset"), timeout=4)
        return hub.hf_hub_download(*_HUB_FILE, repo_type="dataset") if download else ""
    except Exception as error:  # the hub's HTTP library, and so its errors, differ between releases
        raise UnavailableError(
            f"MMLU could not be had from huggingface.co ({type(error).__name__}). Set TUNEGATE_MMLU_DIR to a "
            "folder with the original CSV files, or with the parquet files of cais/mmlu."
        ) from error
