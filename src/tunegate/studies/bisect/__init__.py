"""Finds the build with which a figure, or the answers, changed."""
