import os
import shlex
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from cases.llamacpp import MODEL
from tests.support.builtin_engine import installed_server
from tests.support.fakes import ROOT, eventually
from tunegate.engines import builtin
from tunegate.store.runs import Run


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    installed_server()  # now, since the cluster has no network
    builtin.ensure_model(MODEL)
    env = os.environ | {"SLURM_CLUSTER_DIR": str(tmp_path_factory.mktemp("slurm") / "c"), "PYTHON": sys.executable}

    def call(*args):
        command = [ROOT / "tools/slurm-cluster", *args]
        return subprocess.run(command, env=env, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()

    call("start")
    yield call
    call("stop")


class Job:
    def __init__(self, cluster, folder):
        self._cluster, self.run = cluster, Run(folder / "run")
        options = ["-m", "cpu", "engine_tests/two_nodes/claims.py", f"--tunegate-run={self.run.path}"]
        self.id = cluster("run", "sbatch", "--parsable", f"--output={folder}/out", "ci/tunegate.sbatch", *options)

    def has_ended(self):
        return not self._cluster("run", "squeue", "--noheader")

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                variables = process.environ()
                if variables.get("SLURM_JOB_ID") == self.id and str(self.run.path.parents[1]) in variables.get(
                    "SLURM_CONF", ""
                ):
                    found.append(process)
        return found

    def engine(self):
        """Once it is under load."""
        log = self.run.path / "two_nodes/control-1.engine.log"
        assert eventually(lambda: log.exists() and log.read_text().count("processing task") > 1)
        return next(process for process in self.processes() if process.name() == "llama-server")


def test_a_two_process_case_runs_to_a_verdict(cluster, tmp_path):
    job = Job(cluster, tmp_path)
    assert eventually(job.has_ended, 300)
    assert job.run.record().verdict == "pass", (tmp_path / "out").read_text()
    for launch in job.run.case("two_nodes").launches():
        assert [command.node for command in launch.commands] == ["node0", "node1"]


def test_a_killed_process_is_a_crash_by_name_and_its_block_is_retried(cluster, tmp_path):
    job = Job(cluster, tmp_path)
    engine = job.engine()
    assert engine.environ()["SLURMD_NODENAME"] == "node1"
    engine.kill()
    assert eventually(job.has_ended, 300)
    (crashed,) = job.run.case("two_nodes").spoiled()
    assert (crashed.setback, "The engine process on node1" in crashed.problems[0]) == ("crash", True)
    assert job.run.record().verdict == "pass"
    assert job.processes() == []


def test_scancel_leaves_nothing(cluster, tmp_path):
    job = Job(cluster, tmp_path)
    job.engine()
    cluster("run", "scancel", job.id)
    assert eventually(lambda: job.has_ended() and not job.processes())
    assert job.run.record().verdict == "invalid"


COUNT_GPUS = "from tunegate.hosts.slurm import Slurm; print([len(Slurm.gpus_of(n)) for n in Slurm.addresses()])"


@pytest.mark.parametrize(
    ("request_", "counts"),
    [
        ("--gpus=8", [4, 4]),
        ("--gpus-per-task=1 --ntasks-per-node=4", [4, 4]),
        ("--gpus=4 --ntasks-per-gpu=1", [3, 1]),
        ("--gres=gpu:3", [3, 3]),
    ],
)
def test_a_step_sees_all_of_the_jobs_gpus_on_its_node(cluster, tmp_path, request_, counts):
    """Slurm hands out the devices, and the stand-in for NVML names them."""
    nvml = f"FAKE_GPUS=H100,H100,H100,H100 PYTHONPATH={ROOT}/tests/support/fake_nvml:$PYTHONPATH"
    script = f"{nvml} {shlex.join([sys.executable, '-c', COUNT_GPUS])} || true"
    cluster("run", "sbatch", "--wait", "--nodes=2", *request_.split(), f"--output={tmp_path}/out", f"--wrap={script}")
    assert (tmp_path / "out").read_text() == f"{counts}\n"
