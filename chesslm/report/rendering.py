"""A page's contents as one HTML file, which holds its styles, scripts and exports."""

import base64
import re
from importlib import resources
from pathlib import Path

import jinja2
from markupsafe import Markup

from chesslm.fit import wording
from chesslm.fit.estimates import plain
from chesslm.report.contents import Contents
from chesslm.report.figure import GRID, INK, MUTED, PAPER, Figure
from chesslm.report.first_screen import ORIGINS
from chesslm.report.interactive import to_plotly
from chesslm.report.terms import Glossary

_WEB = "chesslm.report.web"
# They share one scope, and each may use those before it.
_SCRIPTS = (
    *("numbers", "theme", "tooltip", "marks", "highlight"),
    *("choosing", "plot", "tables", "place", "reloading", "start"),
)
_THEMED = {INK: "--ink", MUTED: "--muted", GRID: "--grid", PAPER: "--paper"}  # see page.css


def render(
    contents: Contents, out: Path, plotly_js: str, written_at: int | None, is_watched: bool
) -> str:
    """`out` holds the exports. `written_at`, in milliseconds, is for a page that will age."""
    glossary = Glossary()
    loader = jinja2.PackageLoader(_WEB, ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.tests["figure"] = lambda item: isinstance(item, Figure)
    environment.filters |= {
        "base64": lambda data: base64.b64encode(data).decode(),
        # With a context, so that Jinja marks constant text in the page's order, not in advance.
        "explained": jinja2.pass_context(lambda _, text: glossary.explain(text)),
        "themed": lambda colour: f"var({_THEMED[colour]})" if colour in _THEMED else colour,
        "breakable": _breakable,
    }
    environment.globals |= {
        "exported": lambda name: (out / name).read_bytes(),
        "choosable": set(contents.runs),
        "glossary": glossary,
        "origins": ORIGINS,
        "wording": wording,
    }
    data = {
        "plots": plain({figure.name: to_plotly(figure) for figure in contents.figures}),
        "runs": contents.runs,
        "themed": _THEMED,
        "writtenAt": written_at,
        "isWatched": is_watched,
    }
    return environment.get_template(contents.template).render(
        contents=contents,
        data=data,
        styles=_read("page.css"),
        plotly_js=plotly_js,
        scripts="\n".join(_read(f"{name}.js") for name in _SCRIPTS),
        **contents.values,
    )


def _breakable(name: str) -> Markup:
    """On a narrow screen, a name may break between its parts, but not at a hyphen within one."""
    if " " in name:  # it can break there
        return Markup.escape(name)
    part = Markup('<span class="part">{}</span>')
    return Markup("<wbr>").join(map(part.format, re.split(r"(?<=[/+,])", name)))


def _read(name: str) -> str:
    return (resources.files(_WEB) / name).read_text(encoding="utf-8")
