"""Combines engines, launchers, load and baselines: launches a case's arms, and judges claims about them."""
