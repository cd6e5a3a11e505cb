"""How a server says that a reply ended, and what a launch records about the replies of its loads."""

from enum import StrEnum

from msgspec import Struct

_ABORTED = ("abort", "cancel", "error", "timeout", "insufficient")


def finish_reason(given: object) -> str:
    """SGLang may give an object with a `type`."""
    if isinstance(given, dict):
        given = given.get("type")
    return given.lower()[:40] if isinstance(given, str) else ""


def was_aborted(reason: str) -> bool:
    return any(word in reason for word in _ABORTED)


def hit_the_limit(reason: str) -> bool:
    """Of tokens asked for, or of the context."""
    return "length" in reason or reason == "max_tokens"


class Flaw(StrEnum):
    """What can be seen in a reply without a model to score it."""

    BLANK = "are blank or unreadable"
    LOOP = "repeat themselves to the end"
    NO_CALL = "call no tool"
    WRONG_CALL = "call a tool wrongly"
    BROKEN_JSON = "break their JSON schema"


class KeptReply(Struct, kw_only=True, frozen=True, omit_defaults=True):
    request: str  # its place in the load, which is the same for every arm
    digest: str  # of the request and the reply
    is_greedy: bool = True
    flaws: list[Flaw] = []
    prompt: str = ""  # its end
    text: str = ""  # its start


class Parting(Struct, kw_only=True, frozen=True, omit_defaults=True):
    """Where a reply leaves the one that it is compared with."""

    prompt: str  # its end
    position: int = 0  # of the token in the reply, from 1. 0 if it is not known
    shared: str = ""  # what came just before it
    written: str
    expected: str
    is_private: bool = False  # the prompt is from a file of the user's


class ScoredReply(Struct, kw_only=True, frozen=True, omit_defaults=True):
    digest: str
    is_greedy: bool = True
    # For each token that was scored: how much less likely it is than the scorer's own choice, in nats.
    gaps: list[float] = []
    # For each that its writer has scored too: how far apart the two arms' distributions are there.
    distances: list[float] = []
    parting: Parting | None = None  # at the largest gap or distance


class Scoring(Struct, kw_only=True, frozen=True, omit_defaults=True):
    """What a launch made of the replies that one arm, perhaps its own, wrote under a load."""

    workload: str
    writer: str
    replies: list[ScoredReply] = []
    why_not: str = ""  # if none could be scored
