import json

import pytest

from riser_protos.v1 import control_pb2
from riserctl import dashboard
from riserctl.cli import main

MARKUP = "<script>[red]x"


@pytest.mark.parametrize("channel_count", [126, 512, 3000])
def test_the_screen_fits_any_terminal_and_marks_each_channel(served, channel_count):
    run = served.start_run(channel_count=channel_count).split(1, **{MARKUP: "enrich coding", "B": "control"})
    run.journal.add(
        [
            run.read(channel, answer="success" * (channel <= 7), barcode=f"bc_{channel % 24:02}")
            for channel in range(1, 101)
        ]
    )
    history = [served.client.stats(with_channels=True)]
    status = control_pb2.Status(alarms=[{"kind": "disk", "message": "is full"}])
    for width, height in ((40, 12), (80, 24), (130, 40), (250, 70)):
        lines = [line.plain for line in dashboard.screen(history, status, width, height)]
        assert len(lines) <= height and max(map(len, lines)) <= width
        assert "ALARM disk: is full" in lines and any(line.startswith(MARKUP) for line in lines)
    assert any(line.startswith(f"{MARKUP}: bc_01=4  bc_03=4") and "bc_09=4" in line for line in lines)
    marks = "".join(line for line in lines if set(line) <= set("ox. "))
    assert [marks.count(mark) for mark in "xo."] == [7, 93, channel_count - 100]


def test_names_stay_text_in_notebooks(served):
    run = served.start_run(MARKUP).split(1, **{MARKUP: "enrich coding"})
    run.add([run.read(barcode=MARKUP)])
    status = control_pb2.Status(positions=[{"name": MARKUP, "groups": [{"name": MARKUP}]}])
    stats = served.client.stats(by=["group", "barcode", "time"])
    for message in (stats, stats.total, stats.groups[0], served.client.runs(), status):
        html = message._repr_html_()
        assert "<table>" in html and "&lt;script&gt;" in html and "<script" not in html


def test_the_commands_print_tables_and_json(served, capsys):
    def riserctl(command):
        assert main([*command.split(), "--address", served.client.address]) == 0
        return capsys.readouterr().out

    assert riserctl("stats") == "No run has been seen yet on P.\n"
    run = served.start_run().split(1, A="enrich coding", B="control")
    run.add([run.read(1 + number % 90, "rRNA" if number < 90 else "mRNA") for number in range(1800)])
    served.position.events.emit("hello", "there")
    shown = riserctl("stats --last 1h --by group,class")
    assert "1.00x (" in shown and "does not mean that the sample lacks it" in shown
    assert "A enrich coding rRNA 45 45 0 0 0 0" in " ".join(shown.split())
    assert json.loads(riserctl("stats --class rrna --group a --json"))["total"]["reads"] == 45
    assert len(json.loads(riserctl("watch --once --json"))["channels"]["active"]) == 90
    assert "hello: there" in riserctl("events")
    assert "1,800" in riserctl("runs")
    assert riserctl("decisions --duration 0.1s").startswith("read ")
    frame = served.client.stats_frame(by=["time", "group"])
    assert (frame["reads"].sum(), frame["time"].dtype.time_zone) == (1800, "UTC")
