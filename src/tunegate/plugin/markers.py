"""The markers that stand for hardware."""

declared: set[str] = set()  # by the cases that have been imported


def hardware_markers() -> set[str]:
    return {"cpu", "gpu", "h100", "gb200", "gb300"} | declared
