from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell

NOTEBOOK = Path(__file__).parents[2] / "notebooks/split_flow_cell.ipynb"
CHECKS = """
from tests.live.checks import ejection_requests

ejected = reads.filter(pl.col("answer") == "success")
assert set(ejected["channel"] % 3) <= {0, 2}
assert "deplete mtRNA" in ejected["target"]
assert set(ejected["read_id"]) <= {request.read_id for request in ejection_requests(bench)}
assert "deplete mtRNA" in groups["target"]
"""


def test_the_notebook_ships_without_outputs_and_runs(tmp_path, monkeypatch):
    for variable in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    # The simulator works for as long as the notebook runs, so the slow imports come before it starts.
    notebook.cells.insert(0, new_code_cell("import matplotlib.pyplot, polars"))
    notebook.cells.insert(-1, new_code_cell(CHECKS))
    notebook.cells.append(new_code_cell("assert bench.daemon is None and not bench.state_dir.exists()"))
    NotebookClient(notebook, resources={"metadata": {"path": NOTEBOOK.parents[1]}}).execute()
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in data for data in shown)
    assert any("against control" in data.get("text/html", "") for data in shown)
