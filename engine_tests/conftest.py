"""Tests against real SGLang, vLLM and Slurm. Each makes a pytest session of its own, and reads its run folder."""

import os
import subprocess
from pathlib import Path

import pytest

IN_ENGINE = Path(__file__).with_name("in_engine")


@pytest.fixture(scope="session", autouse=True)
def _side_by_side(tmp_path_factory):
    """No speed is judged here, so each xdist worker may lease the CPU. Its inner sessions are no workers."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TUNEGATE_LOCKS", str(tmp_path_factory.mktemp("locks")))
        for name in [name for name in os.environ if name.startswith("PYTEST_XDIST")]:
            patch.delenv(name)
        yield


@pytest.fixture(scope="session")
def engine_python():
    def run(engine, script, *args, **options):
        if not (install := os.environ.get(f"TUNEGATE_INSTALL_{engine.upper()}")):
            pytest.fail(f"TUNEGATE_INSTALL_{engine.upper()} is not set: run `make test-engines`.")
        return subprocess.run([Path(install, "bin/python"), IN_ENGINE / script, *args], text=True, **options)

    return run


@pytest.fixture(scope="session")
def tiny_models(engine_python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    engine_python("sglang", "make_tiny_gemma.py", folder, check=True)
    return folder
