"""Numbered passages of random ids, random words or natural text. A passage is a slice of one shared pool."""

import random
from collections import defaultdict
from collections.abc import Callable
from itertools import accumulate

from tunegate.errors import InputError
from tunegate.load.job import Tokenised

# Ids that every vocabulary has, above the special and byte tokens. All have four digits, and the words three letters.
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
_STARTS, _STRIDE = 50_000, 7919
# The first units of a passage spell its number, so that no two share more than these.
UNIQUE_WITHIN = 4

# Its spelled number and the rest. Each unit has its separator before it.
Passage = tuple[bytes, memoryview]
# Gives a number below the one that it is given.
Pick = Callable[[int], int]


class RandomPassages:
    def __init__(self, draw: random.Random, longest: int, skipped: int = 0, *, ids: bool) -> None:
        """`skipped` numbers were those of earlier rounds."""
        self._skipped = skipped
        self._units = list(_IDS if ids else _WORDS)
        draw.shuffle(self._units)
        self._pool = memoryview(b"".join(draw.choices(self._units, k=longest + _STARTS)))

    def cut(self, number: int, length: int, pick: Pick, *, opens: bool = True) -> Passage:
        units, width = self._units, len(self._units[0])
        number += self._skipped
        digits = [units[number // len(units) ** place % len(units)] for place in range(UNIQUE_WITHIN)]
        head = b"".join(digits[:length])
        start = (pick(_STARTS) + self._skipped * _STRIDE) % _STARTS * width
        return head, self._pool[start : start + length * width - len(head)]


class NaturalPassages:
    """Each starts at another token. With more passages than tokens, further ones lead in."""

    def __init__(self, draw: random.Random, longest: int, text: Tokenised, count: int, round: int = 0) -> None:
        self._bos, self._round, self._count = text.bos, round, count
        self._places = defaultdict(list)
        for place, token in enumerate(text.tokens):
            self._places[token].append(place)
        self._starts = starts = list(self._places)
        draw.shuffle(starts)
        if len(starts) ** UNIQUE_WITHIN < count:
            raise InputError(f"The text has {len(starts)} different tokens, too few for {count:,} different prompts.")
        self._digits = 1
        while len(starts) ** self._digits < count:
            self._digits += 1
        units = [b",%d" % token for token in text.tokens]
        self._offsets = [0, *accumulate(map(len, units))]
        # A passage that reaches the end of the text goes on at its start.
        self._pool = memoryview(b"".join(units) * (2 + longest // len(units)))

    def cut(self, number: int, length: int, pick: Pick, *, opens: bool = True) -> Passage:
        """`opens` is False for a passage that follows another in its prompt, and so gets no BOS."""
        starts, offsets = self._starts, self._offsets
        head = [starts[number // len(starts) ** place % len(starts)] for place in range(self._digits)]
        picked = pick(len(self._places[head[-1]]))
        if self._round:
            # A token of the round's own leads in, and the text starts elsewhere.
            last = number // len(starts) ** (self._digits - 1) + self._round * self._count
            head = [starts[-self._round % len(starts)], *head[:-1], starts[last % len(starts)]]
        places = self._places[head[-1]]
        if opens and self._bos is not None:
            head.insert(0, self._bos)
        del head[length:]
        begin = places[picked % len(places)] + 1
        laps, end = divmod(begin + length - len(head), len(offsets) - 1)
        rest = self._pool[offsets[begin] : laps * offsets[-1] + offsets[end]]
        return b"".join(b",%d" % token for token in head), rest


def fixed_pick(number: int) -> Pick:
    """For a passage that several prompts share, and that must come out the same for each."""
    return lambda bound: number * 2_654_435_761 % 2**32 % bound


def mark(draw: random.Random, *, ids: bool) -> list[bytes]:
    """A start that no cache has seen, without separators."""
    return [unit[1:] for unit in draw.choices(_IDS if ids else _WORDS, k=UNIQUE_WITHIN)]
