"""Questions that take more than one claim, asked on the same loop."""
