"""Runs a compiled library in a child process, so that its crash on a damaged file is only an error."""

import faulthandler
import os
import pickle
import resource
import shutil
import signal
import socket
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO, NamedTuple, NoReturn, cast


class _End(NamedTuple):
    error: Exception | None


class Isolated:
    """One child serves every call of `function`. It is forked on first use, and again after a crash."""

    def __init__(self, function: Callable[..., Iterable[Any]]) -> None:
        self._function = function
        self._child: tuple[int, BinaryIO, str] | None = None

    def call(self, *arguments: Any) -> Iterator[Any]:
        """The function's items and any error. A crash raises ChildProcessError."""
        _, channel, _ = self._child = self._child or self._start()
        try:
            _send(arguments, channel)
            while not isinstance(item := pickle.load(channel), _End):
                yield item
        except (EOFError, pickle.UnpicklingError, ConnectionError) as error:
            self.close()
            raise ChildProcessError from error
        if item.error:
            raise item.error

    def close(self) -> None:
        if self._child:
            (pid, channel, scratch), self._child = self._child, None
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
            channel.close()
            shutil.rmtree(scratch, ignore_errors=True)

    def _start(self) -> tuple[int, BinaryIO, str]:
        scratch = tempfile.mkdtemp(prefix="riser-")  # For the child's temporary files, which a crash leaves.
        ours, theirs = socket.socketpair()
        with ours, theirs:
            if not (pid := os.fork()):
                ours.close()
                self._serve(cast(BinaryIO, theirs.makefile("rwb")), scratch)
            return pid, cast(BinaryIO, ours.makefile("rwb")), scratch

    def _serve(self, channel: BinaryIO, scratch: str) -> NoReturn:
        try:
            tempfile.tempdir = scratch
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on.
            faulthandler.disable()
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # The library would print what our errors say.
            while arguments := pickle.load(channel):
                try:
                    for item in self._function(*arguments):
                        _send(item, channel)
                    _send(_End(None), channel)
                except Exception as error:
                    _send(_End(error), channel)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)  # The parent may have been killed.
            os._exit(0)


def _send(item: object, channel: BinaryIO) -> None:
    pickle.dump(item, channel, pickle.HIGHEST_PROTOCOL)
    channel.flush()
