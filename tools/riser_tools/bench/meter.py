"""Runs a command, and prints its CPU seconds, wall seconds and the peak KiB of its largest process.

Linux counts a parent's peak memory towards its child's, so commands are started from this small script.
"""

import os
import signal
import sys
import time

if __name__ == "__main__":
    command = sys.argv[1:]
    started = time.perf_counter()
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    pid = os.posix_spawn(command[0], command, os.environ, file_actions=quiet)
    signal.signal(signal.SIGTERM, lambda *_: os.kill(pid, signal.SIGTERM))
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _, status, usage = os.wait4(pid, 0)
    print(usage.ru_utime + usage.ru_stime, time.perf_counter() - started, usage.ru_maxrss)
    sys.exit(bool(status))
