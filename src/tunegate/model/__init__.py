"""Frozen values, metrics and stored records."""
