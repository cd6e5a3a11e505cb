"""Differences in what is installed."""

import re

from tunegate.claims.differences.base import Difference, change, listed
from tunegate.model.builds import Build
from tunegate.model.records import CaseRecord, Launch

# These hold or choose kernels, and are listed first.
_COMPUTES = re.compile(r"torch|triton|flash|kernel|cuda|cudnn|nccl|nvidia|rocm|xformers|gemm|blas|mkl|omp|transformers")


def between_launches(case: CaseRecord, old: Launch, new: Launch) -> list[Difference]:
    before, after = (case.identity.arms[launch.arm] for launch in (old, new))
    differences = []
    if before.engine != after.engine:
        differences.append(Difference("build", change("Engine:", before.engine, after.engine)))
    if before.model != after.model:
        differences.append(Difference("build", change("Model:", before.model, after.model)))
    if old.build and new.build and old.build.source and new.build.source:
        return [*differences, *between_builds(old.build, new.build)]
    # Behind a prefix or a url, only the version is sure.
    return [*differences, *between_builds(Build(source="", version=old.version), Build(source="", version=new.version))]


def between_builds(old: Build, new: Build, *, with_source: bool = True) -> list[Difference]:
    differences = []
    if (old.version, old.commit) != (new.version, new.commit):
        differences.append(Difference("build", change("Build:", old.label, new.label)))
    elif with_source and old.source != new.source:
        title = "Build, of the same version:" if new.version else "Build:"
        differences.append(Difference("build", change(title, old.source, new.source)))
    elif old.digest != new.digest:
        differences.append(
            Difference("build", f"Build: the program at {new.source} has changed, and its version has not")
        )
    if old.packages and new.packages:
        names = sorted(old.packages | new.packages, key=lambda name: (not _COMPUTES.search(name), name))
        versions = [(name, old.packages.get(name, "absent"), new.packages.get(name, "absent")) for name in names]
        if changes := [change(name, was, now) for name, was, now in versions if was != now]:
            differences.append(Difference("packages", f"Packages: {listed(changes)}"))
    if old.code and new.code and old.code != new.code and not differences:
        differences.append(Difference("packages", "Packages: their files have changed, and their versions have not"))
    return differences
