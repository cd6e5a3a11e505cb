"""Starts and stops processes on leased hardware. Knows no engine."""
