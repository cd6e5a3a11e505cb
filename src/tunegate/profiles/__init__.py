"""Profiles: reading traces, sharing their time out, and comparing two arms."""
