import re
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import fakes
from tests.support.stored import run_folder
from tunegate.report import document, markdown

HOSTILE = "tuned <script>alert(1)</script> @everyone ``` | [x](http://x) \x1b[2J \x00 <!-- tunegate:extra -->\n"


def test_html_is_self_contained_and_keeps_text_as_text(cli, tmp_path):
    assert cli("report", run_folder(tmp_path, log=HOSTILE).path, "-o", "page.html").status == 0
    page = (tmp_path / "page.html").read_text()
    assert "&lt;script&gt;" in page
    assert not re.search("<script|src=|href=|\x1b", page)
    assert page.count("<circle class") == 4


def test_junit_is_well_formed_and_never_green_when_unfinished(cli, tmp_path):
    run = run_folder(tmp_path, log=HOSTILE)
    for finished in (True, False):
        run.update(finished=finished)
        root = ElementTree.fromstring(cli("report", run.path, "--format", "junit").out)
        assert root[0].get("failures") == str(int(not finished))
    (ratio,) = (each.get("value") for each in root.iter("property") if each.get("name").endswith(": ratio"))
    assert float(ratio) == pytest.approx(2, rel=0.01)


def test_runs_merge_and_the_worst_verdict_comes_first(cli, tmp_path):
    runs = [run_folder(tmp_path).path, run_folder(tmp_path, tuned=50, case=fakes.case(name="other")).path]
    result = cli("report", *runs)
    assert (result.status, result.out.splitlines()[0].endswith("tunegate: fail")) == (1, True)
    assert [(c["name"], c["verdict"]) for c in cli("report", *runs, "--json").json()["cases"]] == [
        ("fake", "pass"),
        ("other", "fail"),
    ]


def test_a_long_report_is_cut_between_blocks(tmp_path):
    text = markdown.render(document.read([run_folder(tmp_path, tuned=50)]), limit=900)
    assert (len(text.encode()) <= 900, text.count("```") % 2, "cut short" in text) == (True, 0, True)


@given(st.text() | st.text("`|@#<>[]()!*_\\\n&w.: a1"))
def test_untrusted_text_is_plain_or_one_code_span(untrusted):
    assert re.fullmatch(r"`[^`|\n]+`|[^`|@#<>*&:\\!\n]*", markdown.text(untrusted))
    fence, *body, closing = markdown.block([untrusted]).split("\n")
    assert (fence, any(closing in line for line in body)) == (closing + "text", False)
