"""Checks what a timed load wrote, after the clock has stopped."""
