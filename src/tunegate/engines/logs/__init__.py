"""The log grammars of the built-in engines, old and new."""
