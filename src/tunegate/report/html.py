"""A report as one page that needs no network and runs no script."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from tunegate.model.profiles import Comparison
from tunegate.report import claims, flames, frontiers, intervals, plots, profiles
from tunegate.report.document import Document
from tunegate.report.terminal import printable
from tunegate.system.redaction import redact_text


def render(document: Document) -> str:
    modules = {"claims": claims, "intervals": intervals, "plots": plots, "profiles": profiles, "frontiers": frontiers}
    return filled("page.html", document=document, flames=flames, **modules)


def render_profile(comparison: Comparison) -> str:
    return filled("profile.html", comparison=comparison, profiles=profiles, flames=flames)


def filled(template: str, **values: object) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_redacted,
    )
    return printable(environment.get_template(template).render(values))


def _redacted(value: object) -> object:
    """Each value before it is escaped. Markup that the template made itself has been through here already."""
    return redact_text(value) if type(value) is str else value
