"""Run folders, shown to people and programs."""
