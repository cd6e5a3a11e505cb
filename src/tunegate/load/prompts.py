"""Request bodies: seeded random or natural prompts, or prompts from a JSON Lines file."""

import random
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, islice
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from tunegate.errors import InputError
from tunegate.files import text_lines
from tunegate.load.job import Job, Tokenised
from tunegate.model.cases import MAX_REQUESTS, MAX_TOKENS

MAX_PROMPTS_BYTES = 2**30

# Ids that every vocabulary has, above the special and byte tokens. All have four digits, and the words
# three letters, so a prompt is a slice of one shared text and costs no memory of its own.
_IDS = [b",%d" % token for token in range(1000, 10_000)]
_WORDS = [
    b" " + word
    for word in (
        b"the and for are but not you all any can had her was one our out day get has him his how man new "
        b"now old see two way who boy did its let put say she too use air art bad bed big box car cat cut "
        b"dog eat end eye far few fit fly fun gas got hit hot ice job key law leg lot low map may mix net "
        b"oil own pay red run sea set sit six sky son sun tax tea ten top try war win yes yet age ago arm"
    ).split()
]
# The first units of a prompt spell its number, so that no two prompts share more than these.
UNIQUE_WITHIN = 4


class Request(NamedTuple):
    at: float  # seconds after the start
    input_len: int | None
    output_len: int
    head: bytes
    rest: memoryview


class _Line(msgspec.Struct):
    prompt: Annotated[str, msgspec.Meta(min_length=1)]
    output_len: Annotated[int, msgspec.Meta(ge=1, le=MAX_TOKENS)] | None = None


class Requests:
    """A job's warm-up and timed requests. The same job gives the same ones in every process."""

    def __init__(self, job: Job) -> None:
        workload = job.workload
        self._job = job
        self._random = random.Random(f"{workload.seed} {job.salt}")
        fields = {"model": job.model, "stream": True, "stream_options": {"include_usage": True}}
        fields |= {"temperature": 0, "ignore_eos": True, **job.extra_body}
        opening, closing = (b"[", b"]") if job.sends_ids else (b'"', b'"')
        if job.endpoint == "chat":
            opening, closing = b'"messages":[{"role":"user","content":"', b'"}]'
        else:
            opening = b'"prompt":' + opening
        self._opening = msgspec.json.encode(fields)[:-1] + b"," + opening
        self._closing = closing + b',"max_tokens":%d}'
        drawn = self._cut(job.natural) if job.natural else self._draw()
        self.warmup = list(islice(drawn, workload.warmup))
        source = self._read(Path(job.prompts_file)) if job.prompts_file else drawn
        self.timed: list[Request] = []
        at = 0.0
        for number, request in enumerate(islice(source, workload.num_prompts)):
            if number % job.shards == job.shard:
                self.timed.append(request._replace(at=at))
            at += self._random.expovariate(workload.request_rate) if workload.request_rate else 0

    def body(self, request: Request) -> bytes:
        return b"".join((self._opening, request.head, request.rest, self._closing % request.output_len))

    def _length(self, nominal: int) -> int:
        reach = round(nominal * self._job.range_ratio)
        return self._random.randint(max(1, nominal - reach), nominal + reach)

    def _draw(self) -> Iterator[Request]:
        workload = self._job.workload
        units = list(_IDS if self._job.sends_ids else _WORDS)
        self._random.shuffle(units)
        width, spare = len(units[0]), 50_000
        pool = memoryview(b"".join(self._random.choices(units, k=2 * workload.input_len + spare)))
        for number in range(MAX_REQUESTS):
            length = self._length(workload.input_len)
            digits = [units[number // len(units) ** place % len(units)] for place in range(UNIQUE_WITHIN)]
            head = b"".join(digits[:length])
            start = self._random.randrange(spare) * width
            rest = pool[start : start + length * width - len(head)]
            yield Request(0, length, self._length(workload.output_len), head[1:], rest)

    def _cut(self, text: Tokenised) -> Iterator[Request]:
        """Passages that each start at another token. With more prompts than tokens, further ones lead in."""
        workload = self._job.workload
        places = defaultdict(list)
        for place, token in enumerate(text.tokens):
            places[token].append(place)
        starts = list(places)
        self._random.shuffle(starts)
        count = workload.warmup + workload.num_prompts
        digits = next((n for n in range(1, UNIQUE_WITHIN + 1) if len(starts) ** n >= count), None)
        if digits is None:
            raise InputError(f"The text has {len(starts)} different tokens, too few for {count:,} different prompts.")
        units = [b",%d" % token for token in text.tokens]
        offsets = [0, *accumulate(map(len, units))]
        # A prompt that reaches the end of the text goes on at its start.
        pool = memoryview(b"".join(units) * (2 + 2 * workload.input_len // len(units)))
        for number in range(count):
            length = self._length(workload.input_len)
            *lead_in, first = [starts[number // len(starts) ** place % len(starts)] for place in range(digits)]
            head = [token for token in (text.bos, *lead_in, first) if token is not None][:length]
            begin = self._random.choice(places[first]) + 1
            laps, end = divmod(begin + length - len(head), len(units))
            rest = pool[offsets[begin] : laps * offsets[-1] + offsets[end]]
            yield Request(0, length, self._length(workload.output_len), ",".join(map(str, head)).encode(), rest)

    def _read(self, path: Path) -> Iterator[Request]:
        count = 0
        for number, text in enumerate(text_lines(path, max_bytes=MAX_PROMPTS_BYTES), 1):
            if not text.strip():
                continue
            try:
                line = msgspec.json.decode(text, type=_Line, strict=False)
            except msgspec.DecodeError as error:
                raise InputError(
                    f'{path}, line {number}: {error}. Each line is {{"prompt": "...", "output_len": N}}, '
                    "with output_len optional."
                ) from error
            count += 1
            escaped = msgspec.json.encode(line.prompt)[1:-1]
            yield Request(0, None, line.output_len or self._job.workload.output_len, escaped, memoryview(b""))
        raise InputError(
            f"{path} has {count} prompts, and {self._job.workload.num_prompts} were asked for. "
            "A repeated prompt would hit the prefix cache, so lower --num-prompts."
        )
