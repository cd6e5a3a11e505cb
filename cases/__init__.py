"""The cases of this suite."""
