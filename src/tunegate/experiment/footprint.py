"""What a launch has cost so far beside its speed: the time to start, and memory."""

from collections.abc import Sequence

from tunegate.experiment.deployment import Deployment
from tunegate.hosts import gpus, memory
from tunegate.hosts.leases import Lease


def footprint(deployment: Deployment, lease: Lease, samples: Sequence[gpus.Sample]) -> dict[str, float]:
    """A figure is absent where only a part of it, or another program's, can be seen from here."""
    if deployment.arm.url:
        return {}
    metrics = {"startup_seconds": deployment.startup_seconds}
    specs = [member.spec for member in deployment.members]
    is_ours = not any(spec.container or spec.node.slurm for spec in specs)
    if is_ours and (peak := memory.peak_resident(deployment.pids())):
        metrics["peak_host_memory_mib"] = peak / 2**20
    used = [sample.memory_used_mib for sample in samples]
    if used and None not in used and all(node.here for node in lease.nodes):
        metrics["peak_gpu_memory_mib"] = max(mebibytes or 0 for mebibytes in used)
    return metrics
