"""When one reply's tokens came. Events and tokens need not match, so the times are settled against the count."""

from array import array
from collections import deque
from collections.abc import Sequence

from tunegate.load.job import Timing

# No engine steps this fast, so events that are closer than this were sent together.
_TOGETHER_SECONDS = 0.0005
# A blank event this many usual gaps before the next one only kept the connection open.
_MAX_BLANK_GAP = 3
_MAX_LEADING_BLANKS = 4096


class Arrivals:
    __slots__ = ("_blanks", "_closed", "_first_events", "_timing", "_together_until", "stamps")

    def __init__(self, timing: Timing) -> None:
        self._timing = timing
        self._blanks: deque[float] | None = None  # the times of blank events before any text
        self._closed: float | None = None
        self._together_until = 0.0
        self._first_events = 0
        self.stamps = array("d")  # of the events that carried a token

    def text(self, stamp: float, text: object, counted: int | None) -> None:
        """`counted` is the server's running count of tokens, where it gives one."""
        timing = self._timing
        if timing.first_token is None:
            timing.first_token, timing.first_tokens = stamp, 0
            self._together_until = stamp + _TOGETHER_SECONDS
        timing.last_token = stamp
        self.stamps.append(stamp)
        timing.events += 1
        if stamp <= self._together_until:
            self._first_events += 1
            # A token seldom spans a space, so the words are a floor.
            words = len(text.split(maxsplit=timing.asked_output)) if isinstance(text, str) else 1
            timing.first_tokens = counted or timing.first_tokens + max(1, words)

    def is_flowing(self, stamp: float) -> bool:
        """The tokens that came first are over, so of later ones only the times matter."""
        return self._timing.first_token is not None and stamp > self._together_until

    def texts(self, stamps: Sequence[float]) -> None:
        """Several events with text, once the stream is flowing."""
        self._timing.events += len(stamps)
        self._timing.last_token = stamps[-1]
        self.stamps.extend(stamps)

    def blank(self, stamp: float) -> None:
        """An event with a choice and no text: a token that prints as nothing, or a sign of life."""
        if self._timing.first_token is not None:
            self.text(stamp, "", None)
            return
        if self._blanks is None:
            self._blanks = deque(maxlen=_MAX_LEADING_BLANKS)
        self._blanks.append(stamp)

    def close(self, stamp: float) -> None:
        """The event with the finish reason."""
        if self._closed is None:
            self._closed = stamp

    def settle(self) -> None:
        timing = self._timing
        tokens = timing.output_tokens
        if not tokens or tokens <= 0:
            return
        timing.first_tokens = min(timing.first_tokens, tokens - timing.events + self._first_events)
        if self._blanks and timing.events < tokens:
            self._take_blanks(list(self._blanks), tokens - timing.events)
        if self._closed is not None and timing.events < tokens:
            # Tokens that no event showed may have taken until the end. A reply never looks faster than it was.
            timing.last_token = max(self._closed, timing.last_token or 0)
            if timing.first_token is None and tokens == 1:
                timing.first_token, timing.events = self._closed, 1
        timing.first_tokens = max(1, timing.first_tokens)
        if timing.first_token is not None and (timing.last_token or 0) - timing.first_token <= _TOGETHER_SECONDS:
            timing.first_tokens = tokens

    def _take_blanks(self, blanks: list[float], missing: int) -> None:
        """Blank events before the text were tokens, as far as the count or else the pace bears that out."""
        timing = self._timing
        blanks = blanks[-missing:]
        if timing.first_token is None:
            timing.last_token = blanks[-1]
        elif len(blanks) < missing:
            blanks = self._in_step(blanks, timing.first_token)
        if blanks:
            timing.first_token = blanks[0]
            timing.first_tokens = sum(stamp <= blanks[0] + _TOGETHER_SECONDS for stamp in blanks)
            timing.events += len(blanks)

    def _in_step(self, blanks: list[float], first_text: float) -> list[float]:
        timing = self._timing
        usual_gap = ((timing.last_token or first_text) - first_text) / max(1, timing.events - 1)
        start, following = len(blanks), first_text
        while start and following - blanks[start - 1] <= _MAX_BLANK_GAP * usual_gap:
            start -= 1
            following = blanks[start]
        return blanks[start:]
