"""When figures changed, across runs."""
