"""Writes a report: the page, and beside it the same tables as JSON and as TSV files."""

import json
from contextlib import ExitStack
from pathlib import Path

from riser_models.errors import InputError
from riser_models.io.outputs import whole_file
from riser_models.io.tables import table_text
from riser_tools.reporting.build import Report
from riser_tools.reporting.page import render_page

FORMAT_VERSION = 1
SIGNATURE = '{"riser_report": '


def companions(page: Path) -> tuple[Path, Path]:
    """The JSON file and the folder of TSV files. A JSON file that is not a report is never replaced."""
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
    texts = {page: render_page(report, tsv_texts), figures: json.dumps(document, allow_nan=False) + "\n"}
    texts |= {folder / f"{name}.tsv": text for name, text in tsv_texts.items()}
    with ExitStack() as stack:
        for path, text in texts.items():
            stack.enter_context(whole_file(path)).write_text(text, "utf-8")
    for path in folder.glob("*.tsv"):
        if path.stem in earlier and path not in texts:
            path.unlink()
