"""What the adapter of an engine imports. docs/engines.md says how to write one."""

from tunegate.engines.base import Engine
from tunegate.readers.grammar import Log, LogRule

__all__ = ["Engine", "Log", "LogRule"]
