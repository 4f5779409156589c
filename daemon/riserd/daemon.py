"""Starts and stops the daemon: its locks, its policy store, its servers, and a thread for each position."""

import os
import shutil
import socket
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
from riserd.api.control.service import ControlService
from riserd.api.doctor import DoctorService
from riserd.api.metrics import serve_metrics
from riserd.api.monitor.service import MonitorService
from riserd.api.server import Services, serve
from riserd.api.status import HealthService, status_message
from riserd.events import EventLog
from riserd.journal.writer import repair_journals
from riserd.locks import file_lock
from riserd.minknow.connection import open_channel
from riserd.minknow.manager import watch_positions
from riserd.policy.store import PolicyStore
from riserd.position import Position
from riserd.retry import keep_trying, start_thread
from riserd.run_info import PositionInfo
from riserd.settings import Settings
from riserd.steering.manager import PolicyManager
from riserd.steering.scheduler import keep_schedules


class Daemon:
    """Runs for as long as its `with` block."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.events = EventLog()
        self.positions: dict[str, Position] = {}
        self.connected = False
        self.free_disk_bytes: int | None = None
        self._health = HealthService()
        self._stopping = threading.Event()
        self._lock = threading.Lock()
        self._manager: grpc.Channel | None = None

    def __enter__(self) -> Self:
        state_dir = self.settings.state_dir
        with ExitStack() as resources:
            resources.enter_context(file_lock(state_dir / "riserd.lock", f"the state folder {state_dir}"))
            store = PolicyStore(state_dir / "policies.sqlite")
            resources.callback(store.close)
            self.policies = PolicyManager(store, self.settings, self.events)
            for name in self.settings.default_models:
                self.policies.catalogue.configured(name)  # A mistake here should stop the start, not a run.
            if self.settings.metrics_port:
                resources.enter_context(serve_metrics(self, self.settings.metrics_port))
            resources.enter_context(serve(self._services(), self.settings))
            addresses = filter(None, (str(self.settings.socket_path), self.settings.tcp_address))
            self.events.emit("started", f"listening on {' and '.join(addresses)}")
            repair_journals(state_dir, self.events)
            resources.callback(
                start_thread("schedules", partial(keep_schedules, self.policies, self._stopping)).join, 1
            )
            start_thread(
                "manager", lambda: keep_trying(self._follow_manager, self._stopping, self._manager_lost)
            )
            self._resources = resources.pop_all()
        _notify_systemd("READY=1")
        return self

    def __exit__(self, *_: object) -> None:
        _notify_systemd("STOPPING=1")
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
        return self.policies.position_meant(name)

    def status(self, position: str = "") -> api.Status:
        return status_message(
            [one for _, one in sorted(self.positions.items())],
            self.policies,
            self.events,
            self.connected,
            position,
        )

    def poll(self) -> None:
        """Call this often. It tells systemd's watchdog that all is well only while no loop is stuck."""
        self.policies.poll()
        for position in self.positions.values():
            position.check_connection()
        with suppress(OSError):  # If the state folder is gone, the journal raises its own alarm.
            self.free_disk_bytes = free = shutil.disk_usage(self.settings.state_dir).free
            limit_mb = self.settings.min_free_disk_mb
            message = f"under {limit_mb} MB are free for {self.settings.state_dir}; at none, ejecting stops"
            self.events.alarm_if(free < limit_mb * 1e6, "disk", message)
        status = self.status()
        self._health.update(status)
        states = "".join(f"; {position.name} {position.state}" for position in status.positions)
        report = [f"STATUS={'healthy' if status.healthy else 'needs attention (riserctl status)'}{states}"]
        if not any(position.stalled for position in self.positions.values()):
            report.append("WATCHDOG=1")
        _notify_systemd(*report)

    def _services(self) -> Services:
        return {
            "riserd.v1.Control": partial(
                add_ControlServicer_to_server, ControlService(self.policies, self.status)
            ),
            "riserd.v1.Doctor": partial(add_DoctorServicer_to_server, DoctorService(self)),
            # A new service for each server, so that remote clients cannot use up the local streams.
            "riserd.v1.Monitor": lambda server: add_MonitorServicer_to_server(MonitorService(self), server),
            "grpc.health.v1.Health": partial(add_HealthServicer_to_server, self._health.servicer),
        }

    def _follow_manager(self) -> None:
        with open_channel(self.settings, self.settings.minknow_port) as channel:
            self._manager = channel
            for offered in watch_positions(channel):
                with self._lock:
                    if self._stopping.is_set():
                        return
                    self._update_positions(offered)

    def _update_positions(self, offered: list[PositionInfo]) -> None:
        chosen = {name.casefold() for name in self.settings.positions}
        followed = {one.name: one for one in offered if not chosen or one.name.casefold() in chosen}
        if not self.connected:
            self.events.emit(
                "connected", f"MinKNOW offers {', '.join(one.name for one in offered) or 'nothing'}"
            )
        self.connected = True
        self.events.clear("minknow")
        absent = sorted(chosen - {name.casefold() for name in followed})
        self.events.alarm_if(bool(absent), "position_absent", f"MinKNOW has no position {', '.join(absent)}")
        self.policies.set_positions(list(followed.values()))
        for name, position in self.positions.items():
            position.info = followed.get(name) or replace(position.info, port=0)
        new = [info for name, info in followed.items() if name not in self.positions]
        # Replaced, not changed, because requests read it from other threads.
        self.positions = self.positions | {
            one.name: Position(one, self.settings, self.policies) for one in new
        }

    def _manager_lost(self, cause: str) -> None:
        self.connected = False
        address = f"{self.settings.minknow_host}:{self.settings.minknow_port}"
        self.events.alarm("minknow", f"cannot reach MinKNOW's manager at {address}: {cause}")


def _notify_systemd(*assignments: str) -> None:
    """Implements sd_notify(3), and never waits. Without systemd it does nothing."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            abstract = address.startswith("@")
            message = "\n".join(assignments).encode()
            channel.sendto(message, socket.MSG_DONTWAIT, f"\0{address[1:]}" if abstract else address)
