"""Lays a report out as one HTML page that loads nothing and runs nothing."""

import base64
import io
import time
import warnings
from importlib.metadata import version
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from riser_tools.reporting import history
from riser_tools.reporting.build import Report
from riser_tools.reporting.charts import STYLE, Charts
from riser_tools.reporting.comparison import ALIGNMENT, MODEL, UNWANTED, WANTED

MAX_ROWS = 300  # Of one table on the page. Its TSV file has them all.
SMALLEST_P_VALUE = 2.2e-16
NOTHING = "\N{EN DASH}"


def render_page(report: Report, tsv_texts: dict[str, str]) -> str:
    def rows(name: str, **equal: Any) -> list[dict[str, Any]]:
        return report.table(name, **equal).to_dicts()

    def download(name: str) -> str:
        return _data_address("text/tab-separated-values", tsv_texts[name].encode())

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": _number,
        "percent": _percent,
        "times": _times,
        "duration": _duration,
        "p_value": _p_value,
        "picture": _picture,
    }
    environment.globals |= {"rows": rows, "download": download, "report": report, "max_rows": MAX_ROWS}
    environment.globals["interruption_names"] = history.SHOWN_AS
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser uses its own fonts.
        return environment.get_template("report.html").render(
            charts=Charts(report),
            headlines=_headlines(report),
            made_at=history.timestamp(time.time()),
            version=version("riserd"),
        )


def _headlines(report: Report) -> list[dict[str, Any]]:
    """For each compared condition, its wanted and unwanted RNA: by alignment, or else by the model."""
    found = []
    table = report.tables.get("enrichment")
    for _, own in table.group_by("condition", maintain_order=True) if table is not None else ():
        figures = {
            (row["source"], row["class"], row["unit"]): row for row in own.filter(among="accepted").to_dicts()
        }
        for source in (ALIGNMENT, MODEL):
            if wanted := figures.get((source, WANTED, "reads")):
                unwanted = figures.get((source, UNWANTED, "reads"))
                bases = figures.get((source, WANTED, "bases"))
                found.append({"wanted": wanted, "unwanted": unwanted, "yield": bases or wanted})
                break
    return found


def _picture(figure: Figure) -> str:
    """An image of its own, so that it can be dragged into a slide, and so that no text in it is markup."""
    picture = io.BytesIO()
    figure.savefig(picture, format="svg", metadata={"Date": None, "Creator": None})
    return _data_address("image/svg+xml", picture.getvalue())


def _data_address(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _number(value: object) -> str:
    if not isinstance(value, int | float):
        return NOTHING if value is None else str(value)
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.4g}" if abs(value) < 1 else f"{value:.3g}"


def _percent(share: float | None) -> str:
    return NOTHING if share is None else f"{share:.1%}" if not 0 < share < 0.001 else f"{share:.3%}"


def _times(value: float | None) -> str:
    if value is None:
        return NOTHING
    return f"{value:.2f}\N{MULTIPLICATION SIGN}" if value >= 0.1 else f"{value:.2g}\N{MULTIPLICATION SIGN}"


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return NOTHING
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes} min {seconds:02} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60:02} min"


def _p_value(value: float) -> str:
    return f"< {SMALLEST_P_VALUE:g}" if value < SMALLEST_P_VALUE else f"{value:.2g}"
