"""One module for each `riser` subcommand, with `configure(parser)` and `run(arguments)`.

A module's docstring is its help. `run` returns the exit status, or None for success.
A command imports torch only inside `run`, so that its help works without the `train` extra.
"""

import keyword
from importlib import import_module
from types import ModuleType

BY_STAGE = {
    "Try it": {
        "demo": "watch the daemon deplete globin and mtRNA on a simulated flow cell",
        "simulate": "serve a simulated flow cell, to rehearse a run",
        "synth": "write synthetic reads, to practise on",
        "completion": "print a script that completes these commands in your shell",
    },
    "Before a run": {
        "models": "show what each model calls, and how well",
        "genes": "list the most abundant genes of an earlier run",
        "forecast": "estimate what a target would gain and lose",
        "classify": "call recorded reads as the daemon would",
        "plot": "draw one read's signal and its class probabilities",
    },
    "During and after a run": {
        "validate": "measure a dry run's errors from its basecalls, before ejecting",
        "report": "write a page on what was ejected, and what that gained",
        "demux": "call each read's barcode",
        "split": "write a FASTQ, BAM or POD5 file for each barcode or class",
        "prune": "delete the journals of old runs, to free disk space",
    },
    "Your own models": {
        "label": "label reads by class or barcode, from a BAM",
        "train": "make a model from sequences or labelled reads",
        "import": "make a model from RISER's or DeePlexiCon's weights",
        "evaluate": "score models on labelled reads",
    },
    "For maintainers": {
        "bench": "measure speed and memory on this machine",
        "soak": "check that the daemon lasts a long run",
        "reproduce": "repeat the RISER paper's experiment on simulated pores",
        "rebuild": "make a shipped model again from the public data",
    },
}
NAMES = [name for summaries in BY_STAGE.values() for name in summaries]


def load(name: str) -> ModuleType:
    return import_module(f"{__name__}.{name}{'_' if keyword.iskeyword(name) else ''}")
