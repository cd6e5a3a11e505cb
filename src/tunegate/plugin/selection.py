"""Which cases the collected tests use, and what they need of them. Mistakes show here, before any launch."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pytest

from tunegate.errors import InputError, unknown
from tunegate.model.cases import Case
from tunegate.plugin.markers import hardware_markers
from tunegate.system.redaction import redact_text


def _params(item: pytest.Item | None) -> dict[str, Any]:
    return dict(getattr(getattr(item, "callspec", None), "params", {}))


def cases_of(item: pytest.Item | None) -> list[Case]:
    return [value for value in _params(item).values() if isinstance(value, Case)]


def name_of(node_id: str) -> str:
    """Without the group that xdist adds, or a secret among its parameters."""
    function, bracket, parameters = re.sub(r"(?<=\])@[^\]]*$", "", node_id).partition("[")
    return f"{function}{bracket}{redact_text(parameters)}"


def suite_of(items: Sequence[pytest.Item]) -> dict[str, Case]:
    """By name."""
    cases: dict[str, Case] = {}
    for item in items:
        for case in cases_of(item):
            if cases.setdefault(case.name, case) != case:
                raise InputError(f"Two different cases are named {case.name}.")
            if other := hardware_markers() & {mark.name for mark in item.iter_markers()} - {case.hardware.name}:
                raise InputError(
                    f"{item.nodeid} is marked {other.pop()}, but its case runs on {case.hardware.name}. "
                    "Remove the marker: it follows from the case."
                )
    _check_needs(items)
    return cases


def _check_needs(items: Sequence[pytest.Item]) -> None:
    """A mark on a module or a parametrized test covers several cases, and a name need only be one of theirs."""
    parts: dict[tuple[str, str], set[str]] = defaultdict(set)
    for item in filter(cases_of, items):
        offered = {name for case in cases_of(item) for name in (*case.workloads, *(task.name for task in case.tasks))}
        for node, mark in item.iter_markers_with_node("needs"):
            for name in mark.args:
                parts[node.nodeid.partition("[")[0], str(name)] |= offered
    for (place, name), known in parts.items():
        if name not in known:
            raise InputError(f"{place}, in `needs`: {unknown('workload or task', name, known)}")


def needs_of(items: Sequence[pytest.Item]) -> dict[str, set[str]]:
    """By case, the workloads and tasks that its tests name. One that names nothing needs every workload."""
    needs: dict[str, set[str]] = {}
    for item in items:
        named, is_marked = _named(item), item.get_closest_marker("needs")
        for case in cases_of(item):
            needs.setdefault(case.name, set()).update(named if named or is_marked else case.workloads)
    return needs


def needs_after(item: pytest.Item, case: Case) -> set[str]:
    """What this test names, and what the case's later tests need."""
    items = item.session.items
    later = items[items.index(item) + 1 :] if item in items else items
    return _named(item) | needs_of(later).get(case.name, set())


def _named(item: pytest.Item) -> set[str]:
    marked = {str(name) for mark in item.iter_markers("needs") for name in mark.args}
    return marked | {str(value) for name, value in _params(item).items() if name in ("workload", "task")}
