import pytest
from hypothesis import given
from hypothesis import strategies as st

from tunegate.errors import InputError
from tunegate.gate import config

TIER = 'tiers.base = { labels = ["run-ci"], runners = { cpu = ["any"] } }\n'
BAD = {
    "arrays": ("a = " + "[" * 5000 + "]" * 5000, "nested too deeply"),
    "tables": ("a = " + "{a = " * 5000 + "1" + "}" * 5000, "nested too deeply"),
    "dotted key": ("a." * 5000 + "a = 1", "nested too deeply"),
    "long number": ("format = " + "1" * 5000, "digits"),
    "no runner": (TIER.replace('["any"]', "[]"), "runners"),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_settings_are_refused_with_the_cause(cli, tmp_path, name):
    text, cause = BAD[name]
    (tmp_path / "gate.toml").write_text(text)
    result = cli("gate", "jobs", "--config=gate.toml")
    assert result.status == 2
    assert cause in result.err


@given(st.integers(0, len(TIER)), st.text('[]{}=.,"\n a1', max_size=6))
def test_damaged_settings_name_a_runner_or_are_refused(tmp_path_factory, at, damage):
    path = tmp_path_factory.getbasetemp() / "damaged.toml"
    path.write_text(TIER[:at] + damage + TIER[at:])
    try:
        settings = config.load(path)
    except InputError:
        return
    (tier,) = settings.tiers.values()
    assert all(tier.runners.values())
