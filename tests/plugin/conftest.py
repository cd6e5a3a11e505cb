import pytest

from tests.support import fakes
from tests.support.sessions import HEAD


@pytest.fixture
def session(pytester):
    def run(body, *args, cases="fakes.case()", mark=""):
        pytester.makepyfile(test_it=f"{HEAD}\ncase = case_fixture({cases})\n{mark}\ndef test_it(case):\n    {body}\n")
        result = pytester.runpytest_subprocess("-q", *args)
        result.text = "\n".join([*result.outlines, *result.errlines])
        return result

    return run


@pytest.fixture
def gpus(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{fakes.ROOT}/tests/support/fake_nvml:{fakes.ROOT}")
    return lambda *names: monkeypatch.setenv("FAKE_GPUS", ",".join(names))
