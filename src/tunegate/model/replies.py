"""How a server says that a reply ended, for timed requests and for questions alike."""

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
