"""Leases a GPU and runs the tenant on it, as a launch does, until it is killed. The argument is the tenant's log."""

import signal
import sys
from pathlib import Path

from tunegate import Hardware
from tunegate.hosts import leases, processes
from tunegate.hosts.base import Spec

(lease,) = leases.lease(Hardware("gpu", gpus=1), [], lambda: None)
tenant = Spec(
    role="tenant",
    node=lease.nodes[0],
    argv=[sys.executable, str(Path(__file__).with_name("tenant.py"))],
    env={"CUDA_VISIBLE_DEVICES": lease.gpus[0].uuid},
    log=Path(sys.argv[1]),
)
with processes.Group([tenant], lease.files):
    signal.pause()
