"""Clients that we did not write, each in its own environment, against the simulator."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from riser_sim.settings import SimulatorSettings
from riser_sim.simulator import Simulator

pytestmark = pytest.mark.timeout(900)  # The first run installs the clients.


@pytest.mark.parametrize(("kit", "channels"), [("RNA002", 512), ("RNA004", 126)])
def test_readfish_unblocks_all(environment_bin, tmp_path, kit, channels):
    readfish = environment_bin("readfish") / "readfish"
    settings = SimulatorSettings(kit=kit, channels=channels, read_classes="readfish", seed=1)
    with Simulator(settings, tmp_path / "simulator") as simulator:
        port = simulator.environment["MINKNOW_MANAGER_TEST_PORT"]
        flags = f"--host 127.0.0.1 --port {port} --device SIM1 --experiment-name conformance"
        # A test run in a script's background ignores SIGINT, and readfish would inherit that.
        command = ["env", "--default-signal=INT", readfish, "unblock-all", *flags.split()]
        with subprocess.Popen(command, cwd=tmp_path, env=os.environ | simulator.environment) as client:
            try:
                position = simulator.position
                simulator.wait_until(lambda: position.streams or client.poll() is not None)
                assert client.poll() is None
                connected_at = position.acquisition.now
                simulator.wait_until(
                    lambda: position.acquisition.now > connected_at + 15 * position.sample_rate_hz
                )
                assert client.poll() is None
                client.send_signal(signal.SIGINT)
                client.wait(60)
            finally:
                client.kill()

    # readfish spares the first read that it sees on each channel.
    channels_seen, later_reads = set(), []
    for read in position.reads():
        if read.chunks_sent and read.channel in channels_seen:
            later_reads.append(read)
        elif read.chunks_sent:
            channels_seen.add(read.channel)
    ejected = {read.read_id for read in later_reads if read.ejected}
    assert len(ejected) > channels / 4
    assert len(ejected) > 0.9 * len(later_reads)
    output = Path(position.protocol_run.value.output_path)
    assert ejected <= set((output / "unblocked_read_ids.txt").read_text().split())
    assert position.messages()


def test_read_until_ejects_what_it_chooses(environment_bin, tmp_path):
    python = environment_bin("read_until") / "python"
    script = Path(__file__).parent / "clients" / "read_until_client.py"
    with Simulator(SimulatorSettings(seed=1), tmp_path) as simulator:
        command = [python, script, str(simulator.port_of("SIM1")), "1000"]
        client = subprocess.run(
            command, env=os.environ | simulator.environment, capture_output=True, text=True, timeout=120
        )
    assert (client.returncode, client.stderr) == (0, "")
    seen = json.loads(client.stdout)
    assert sum(50 < read["median_pa"] < 130 for read in seen.values()) > 0.95 * len(seen)
    ejected = {read.read_id for read in simulator.position.reads(unfinished=True) if read.ejected}
    chosen = {read_id for read_id, read in seen.items() if read["channel"] % 2}
    assert ejected <= chosen
    assert len(ejected) > 0.85 * len(chosen)
