"""The `riser` command. Only the subcommand that runs is imported, so each one starts fast."""

import gc
import importlib
import pkgutil
import signal
import sys
import time
from collections.abc import Callable, Sequence

from riser_models.errors import InputError
from riser_tools import commands

TRAINING_MODULES = ("torch", "onnx")
INTERRUPTED_EXIT_STATUS = 130
CLEAN_UP_SECONDS = 3
YOUNG_OBJECTS = 50_000  # Between collections. At the usual 700, they take a sixth of the start-up.
REUSED_BLOCK_BYTES = 16 << 20
ABOUT = """Simulate, forecast and report on adaptive sampling of direct RNA; classify and train on signal.

Begin with 'riser demo'. A live run needs the daemon, riserd, and riserctl to steer it."""


class _Interruptions:
    """Turns Ctrl-C and SIGTERM into KeyboardInterrupt. A second in haste must not cut the clean-up short."""

    def __init__(self) -> None:
        self.latest_at: float | None = None

    def listen(self) -> None:
        signal.signal(signal.SIGTERM, self._interrupt)
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # As it is in a script's background jobs.
            signal.signal(signal.SIGINT, self._interrupt)

    def _interrupt(self, *_: object) -> None:
        if self.latest_at is None or time.monotonic() - self.latest_at > CLEAN_UP_SECONDS:
            self.latest_at = time.monotonic()
            raise KeyboardInterrupt


def main(argv: Sequence[str] | None = None) -> int:
    if argv is not None:
        return _run(list(argv))
    _tune_memory()
    interruptions = _Interruptions()
    try:
        interruptions.listen()
        return _run(sys.argv[1:])
    except BaseException:
        if interruptions.latest_at is None:
            raise
        return INTERRUPTED_EXIT_STATUS  # A library that is being imported raises errors of its own instead.
    finally:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Or a library's exit handler would print a traceback.
        gc.freeze()  # The interpreter would search every imported module for garbage as it exits.


def _tune_memory() -> None:
    gc.set_threshold(YOUNG_OBJECTS)
    # Once it has freed a block this large, glibc reuses the pages of smaller ones instead of unmapping them.
    bytes(REUSED_BLOCK_BYTES)


def _run(arguments: list[str]) -> int:
    try:
        _application(arguments[0] if arguments else "")(arguments, prog_name="riser")
    except SystemExit as request:
        return int(request.code or 0)
    except (InputError, OSError) as error:
        print(f"riser: {error}", file=sys.stderr)
    except ModuleNotFoundError as error:
        if error.name not in TRAINING_MODULES:
            raise
        advice = f"add riserd's 'train' extra: {sys.executable} -m pip install 'riserd[train]'"
        print(f"riser: this needs {error.name}; {advice}", file=sys.stderr)
    return 1


def _application(wanted: str) -> Callable[..., object]:
    import typer  # Here, where Ctrl-C is dealt with already.

    from riser_tools.list_options import CommandWithLists

    app = typer.Typer(
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        add_completion=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )

    def print_version(asked: bool) -> None:
        if asked:
            from importlib.metadata import version

            print(f"riser {version('riserd')}")
            raise typer.Exit

    @app.callback(help=ABOUT)
    def riser(
        version: bool = typer.Option(False, "--version", callback=print_version, help="Show the version."),
    ) -> None:
        pass

    modules = {
        module.name.rstrip("_").replace("_", "-"): module.name
        for module in pkgutil.iter_modules(commands.__path__)
    }
    for name in [wanted] if wanted in modules else modules:
        command = importlib.import_module(f"{commands.__name__}.{modules[name]}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, short_help=command.info.help)
        else:
            app.command(name, cls=CommandWithLists, short_help=command.__doc__.splitlines()[0])(command)
    return app
