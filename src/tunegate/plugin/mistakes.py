"""A bad case or variable that is met on import, as one message in place of a traceback."""

import traceback
from pathlib import Path

from tunegate.errors import TunegateError
from tunegate.system.files import shown
from tunegate.system.redaction import redact_text


def message_for(error: BaseException | None) -> str:
    """Empty unless the error is tunegate's, or pytest's own around one."""
    while error is not None and not isinstance(error, TunegateError):
        error = error.__cause__
    if error is None:
        return ""
    frames = traceback.extract_tb(error.__traceback__)
    # The user's line is the last to run at a module's top level, since the rest are calls that it made.
    places = [f"{shown(Path(frame.filename))}:{frame.lineno}: " for frame in frames if frame.name == "<module>"]
    return redact_text("".join([*places[-1:], str(error)]))
