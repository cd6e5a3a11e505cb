"""Builds of engines: installing them, keeping them in a cache, and telling what one holds."""
