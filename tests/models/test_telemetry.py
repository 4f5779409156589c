import os
import subprocess
import sys


def test_onnx_runtime_keeps_no_identifier_to_report_with(tmp_path):
    folders = dict.fromkeys(("HOME", "TMPDIR", "XDG_CACHE_HOME"), str(tmp_path))
    inherited = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    subprocess.run(
        [sys.executable, "-c", "import riser_models.inference.runtime"], env=inherited | folders, check=True
    )
    assert not list(tmp_path.iterdir())
