"""The entry point of `riserctl`. It must start quickly, so nothing on its path may import a heavy library."""

import signal
import sys
from collections.abc import Sequence

from riserctl.errors import RiserError


def main(argv: Sequence[str] | None = None) -> int:
    try:
        # Hold back Ctrl-C until gRPC is imported: an interrupted import can fail with any exception.
        usual_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            from riserctl.commands import run_command
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, usual_mask)
        return run_command(sys.argv[1:] if argv is None else argv)
    except (RiserError, UnicodeError) as error:
        print(f"riserctl: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:
        sys.stdout = None  # Otherwise the flush at exit would fail too.
        return 0
    except KeyboardInterrupt:
        return 130
