"""Writes a report: an HTML page that loads nothing and runs no script, and its tables as JSON and TSV."""

import base64
import io
import json
import time
import warnings
from contextlib import ExitStack
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import polars as pl
from matplotlib.figure import Figure

from riser_models.errors import InputError
from riser_models.io.outputs import whole_file
from riser_models.io.tables import table_text
from riser_tools.reporting import history
from riser_tools.reporting.build import Report
from riser_tools.reporting.charts import STYLE, Charts
from riser_tools.reporting.truth import has_target

FORMAT_VERSION = 2
SIGNATURE = '{"riser_report": '
MAX_ROWS = 300  # For each table on the page. Its TSV file has all the rows.
SMALLEST_P_VALUE = 2.2e-16
NO_VALUE = "\N{EN DASH}"


def companions(page: Path) -> tuple[Path, Path]:
    """The JSON file and the folder of TSV files that go beside a page. Refuses to replace other JSON."""
    if page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{page} must end in .html; the JSON and TSV files are named after it")
    figures, tables = page.with_suffix(".json"), page.with_suffix(".tables")
    if figures.exists():
        with figures.open("rb") as file:
            if file.read(len(SIGNATURE)) != SIGNATURE.encode():
                raise InputError(f"{figures} exists and is not a report's; choose another name for the page")
    return figures, tables


def save_report(report: Report, page: Path) -> None:
    figures, folder = companions(page)
    earlier = json.loads(figures.read_bytes())["tables"] if figures.exists() else {}
    tsv_texts = {
        name: table_text([table.columns, *table.iter_rows()]) for name, table in report.tables.items()
    }
    tables = {name: table.to_dicts() for name, table in report.tables.items()}
    document = {"riser_report": FORMAT_VERSION, "notes": report.notes, "tables": tables}
    texts = {page: _render(report, tsv_texts), figures: json.dumps(document, allow_nan=False) + "\n"}
    texts |= {folder / f"{name}.tsv": text for name, text in tsv_texts.items()}
    with ExitStack() as stack:
        for path, text in texts.items():
            stack.enter_context(whole_file(path)).write_text(text, "utf-8")
    for path in folder.glob("*.tsv"):
        if path.stem in earlier and path not in texts:
            path.unlink()


def _render(report: Report, tsv_texts: dict[str, str]) -> str:
    report = _without_comparisons_of_dry_runs(report)

    def rows(name: str, **equal: Any) -> list[dict[str, Any]]:
        return report.table(name, **equal).to_dicts()

    def row(name: str, **equal: Any) -> dict[str, Any] | None:
        return next(iter(rows(name, **equal)), None)

    def download(name: str) -> str:
        return _data_url("text/tab-separated-values", tsv_texts[name].encode())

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
    environment.globals |= {"row": row, "has_target": has_target, "interruption_names": history.SHOWN_AS}
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser uses its own fonts.
        return environment.get_template("report.html").render(
            charts=Charts(report),
            made_at=history.timestamp(time.time()),
            version=version("riserd"),
        )


def _without_comparisons_of_dry_runs(report: Report) -> Report:
    """A dry run differs from control only by chance, which a reader of the page would take for an effect."""
    is_live = pl.col("condition").is_in([one.label for one in report.conditions if not one.group.dry_run])
    tables = {
        name: table.filter(is_live) if name in ("enrichment", "genes") else table
        for name, table in report.tables.items()
    }
    return replace(report, tables={name: table for name, table in tables.items() if len(table)})


def _picture(figure: Figure) -> str:
    """A separate image, so that it can be dragged into a slide and users' text in it is never markup."""
    picture = io.BytesIO()
    figure.savefig(picture, format="svg", metadata={"Date": None, "Creator": None})
    return _data_url("image/svg+xml", picture.getvalue())


def _data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _number(value: object) -> str:
    if not isinstance(value, int | float):
        return NO_VALUE if value is None else str(value)
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.4g}" if abs(value) < 1 else f"{value:.3g}"


def _percent(share: float | None) -> str:
    return NO_VALUE if share is None else f"{share:.1%}" if not 0 < share < 0.001 else f"{share:.3%}"


def _times(value: float | None) -> str:
    if value is None:
        return NO_VALUE
    return f"{value:.2f}\N{MULTIPLICATION SIGN}" if value >= 0.1 else f"{value:.2g}\N{MULTIPLICATION SIGN}"


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return NO_VALUE
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes} min {seconds:02} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60:02} min"


def _p_value(value: float) -> str:
    return f"< {SMALLEST_P_VALUE:g}" if value < SMALLEST_P_VALUE else f"{value:.2g}"
