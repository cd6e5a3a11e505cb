"""A report as JUnit XML: a test case for each test, with its claims' figures as properties."""

import re
from collections import Counter
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from tunegate.model.findings import Verdict
from tunegate.model.outcomes import Outcome, RunRecord, rule
from tunegate.report.claims import explain, properties
from tunegate.report.document import Document
from tunegate.report.terminal import printable
from tunegate.system.redaction import redact_text


def _outcomes(run: RunRecord) -> list[Outcome]:
    ruling = rule([run])
    is_shown = any(outcome.status == "failed" for outcome in run.outcomes)
    needs_failure = ruling.verdict in (Verdict.FAIL, Verdict.INVALID) or ruling.fails_pytest or run.smoke
    if not needs_failure or (is_shown and run.finished):
        return run.outcomes
    # JUnit readers take a file without failures for green.
    return [*run.outcomes, Outcome(test="tunegate::run", status="failed", message=ruling.line)]


def render(document: Document) -> str:
    root = Element("testsuites")
    for run in document.runs:
        suite = SubElement(root, "testsuite", name="tunegate", timestamp=run.started)
        SubElement(SubElement(suite, "properties"), "property", name="verdict", value=run.verdict)
        counts: Counter[str] = Counter()
        for outcome in _outcomes(run):
            file, _, name = outcome.test.rpartition("::")
            case = SubElement(suite, "testcase", classname=file, name=name)
            listing = SubElement(case, "properties")
            for claim in outcome.claims:
                for key, value in properties(claim):
                    SubElement(listing, "property", name=key, value=value)
            if outcome.status != "passed":
                tag = "failure" if outcome.status == "failed" else "skipped"
                reason = "\n".join([*(explain(claim) for claim in outcome.claims if not claim), outcome.message])
                SubElement(case, tag, message=reason.partition("\n")[0]).text = reason
                counts[tag] += 1
        suite.attrib |= {"tests": str(len(suite) - 1), "failures": str(counts["failure"])}
        suite.attrib |= {"skipped": str(counts["skipped"]), "errors": "0"}
    facts = [f"{section.case.name}: {fact}" for section in document.sections for fact in section.incidents]
    if facts:
        SubElement(root[0], "system-err").text = "\n".join(facts)
    for element in root.iter():
        element.text = element.text and redact_text(element.text)
        element.attrib = {name: redact_text(value) for name, value in element.attrib.items()}
    indent(root)
    return re.sub("[\ufffe\uffff]", "\ufffd", printable(tostring(root, encoding="unicode"))) + "\n"
