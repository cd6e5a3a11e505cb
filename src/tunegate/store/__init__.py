"""Run folders and baselines on disk."""
