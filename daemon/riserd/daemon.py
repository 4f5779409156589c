"""The daemon's life: locks, state, the control service, and a follower for each position."""

import shutil
import threading
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Self

import grpc
from grpc_health.v1.health_pb2_grpc import add_HealthServicer_to_server

from riser_protos.v1 import control_pb2 as api
from riser_protos.v1.control_pb2_grpc import add_ControlServicer_to_server
from riser_protos.v1.doctor_pb2_grpc import add_DoctorServicer_to_server
from riser_protos.v1.monitor_pb2_grpc import add_MonitorServicer_to_server
from riserd import systemd
from riserd.api.doctor import DoctorService
from riserd.api.metrics import serve_metrics
from riserd.api.monitor.service import MonitorService
from riserd.api.probes import Probes
from riserd.api.server import Services, serve
from riserd.api.service import ControlService
from riserd.api.status import get_status
from riserd.events import Events
from riserd.journal.writer import repair_journals
from riserd.locks import file_lock
from riserd.minknow.connection import open_channel
from riserd.minknow.manager import watch_positions
from riserd.policy.desk import PolicyDesk
from riserd.policy.store import PolicyStore
from riserd.position import Position
from riserd.retry import keep_trying, start_thread
from riserd.run_info import PositionFacts
from riserd.settings import Settings

NOT_CONNECTED = "minknow"


class Daemon:
    """Runs for as long as its `with` block."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.events = Events()
        self.positions: dict[str, Position] = {}
        self.connected = False
        self.free_disk_bytes: int | None = None
        self._probes = Probes()
        self._stopping = threading.Event()
        self._lock = threading.Lock()
        self._manager: grpc.Channel | None = None

    def __enter__(self) -> Self:
        state_dir = self.settings.state_dir
        with ExitStack() as resources:
            resources.enter_context(file_lock(state_dir / "riserd.lock", f"the state folder {state_dir}"))
            store = PolicyStore(state_dir / "policies.sqlite")
            resources.callback(store.close)
            self.desk = PolicyDesk(store, self.settings, self.events)
            for name in self.settings.default_models:
                self.desk.catalogue.configured(name)  # A mistake here should stop the start, not a run.
            if self.settings.metrics_port:
                resources.enter_context(serve_metrics(self, self.settings.metrics_port))
            resources.enter_context(serve(self._services(), self.settings))
            addresses = filter(None, (str(self.settings.socket_path), self.settings.tcp_address))
            self.events.emit("started", f"listening on {' and '.join(addresses)}")
            repair_journals(state_dir, self.events)
            start_thread("manager", lambda: keep_trying(self._follow_manager, self._stopping, self._lost))
            self._resources = resources.pop_all()
        systemd.notify("READY=1")
        return self

    def __exit__(self, *_: object) -> None:
        systemd.notify("STOPPING=1")
        with self._resources:
            with self._lock:
                self._stopping.set()
                if self._manager:
                    self._manager.close()
            for position in self.positions.values():
                position.request_stop()
            for position in self.positions.values():
                position.join()
        self.events.emit("stopped", "stopped")

    def position_meant(self, name: str) -> str:
        return self.desk.position_meant(name)

    def status(self, position: str = "") -> api.Status:
        return get_status(self, api.GetStatusRequest(position=position))

    def tend(self) -> None:
        """Call this often. It feeds the watchdog only while every loop turns: a stuck one needs a restart."""
        with suppress(OSError):  # A state folder that is gone has the journal's alarm.
            self.free_disk_bytes = free = shutil.disk_usage(self.settings.state_dir).free
            limit_mb = self.settings.min_free_disk_mb
            message = f"under {limit_mb} MB are free for {self.settings.state_dir}; at none, ejecting stops"
            self.events.alarm_if(free < limit_mb * 1e6, "disk", message)
        status = get_status(self, api.GetStatusRequest())
        self._probes.update(status)
        states = "".join(f"; {position.name} {position.state}" for position in status.positions)
        news = [f"STATUS={'healthy' if status.healthy else 'needs attention (riserctl status)'}{states}"]
        if not any(position.stalled for position in self.positions.values()):
            news.append("WATCHDOG=1")
        systemd.notify(*news)

    def _services(self) -> Services:
        return {
            "riserd.v1.Control": partial(add_ControlServicer_to_server, ControlService(self)),
            "riserd.v1.Doctor": partial(add_DoctorServicer_to_server, DoctorService(self)),
            "riserd.v1.Monitor": partial(add_MonitorServicer_to_server, MonitorService(self)),
            "grpc.health.v1.Health": partial(add_HealthServicer_to_server, self._probes.servicer),
        }

    def _follow_manager(self) -> None:
        with open_channel(self.settings, self.settings.minknow_port) as channel:
            self._manager = channel
            for offered in watch_positions(channel):
                with self._lock:
                    if self._stopping.is_set():
                        return
                    self._update_positions(offered)

    def _update_positions(self, offered: list[PositionFacts]) -> None:
        chosen = {name.casefold() for name in self.settings.positions}
        followed = {one.name: one for one in offered if not chosen or one.name.casefold() in chosen}
        if not self.connected:
            self.events.emit(
                "connected", f"MinKNOW offers {', '.join(one.name for one in offered) or 'nothing'}"
            )
        self.connected = True
        self.events.clear(NOT_CONNECTED)
        absent = sorted(chosen - {name.casefold() for name in followed})
        self.events.alarm_if(bool(absent), "position_absent", f"MinKNOW has no position {', '.join(absent)}")
        self.desk.set_positions(list(followed.values()))
        for name, position in self.positions.items():
            position.facts = followed.get(name) or replace(position.facts, port=0)
        new = [facts for name, facts in followed.items() if name not in self.positions]
        # Replaced, not changed, because requests read it from other threads.
        self.positions = self.positions | {one.name: Position(one, self.settings, self.desk) for one in new}

    def _lost(self, cause: str) -> None:
        self.connected = False
        address = f"{self.settings.minknow_host}:{self.settings.minknow_port}"
        self.events.alarm(NOT_CONNECTED, f"cannot reach MinKNOW's manager at {address}: {cause}")
