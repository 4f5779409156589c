"""Lets an option whose metavar ends in `...` take several values at once: `--target mtRNA rRNA`."""

from pathlib import Path
from typing import Any

from typer.core import TyperArgument, TyperOption

from riser_tools.help_pages import PlainHelp


class CommandWithLists(PlainHelp):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = (param for param in self.params if isinstance(param, TyperOption) and param.multiple)
        flags = {flag for option in options if (option.metavar or "").endswith("...") for flag in option.opts}
        # In `--target coding reads.pod5`, the file is the argument that has not come yet.
        takes_arguments = any(isinstance(param, TyperArgument) for param in self.params)
        owed = takes_arguments and bool(args) and args[0].startswith("-")
        spread: list[str] = []
        flag = None
        for argument in args:
            if argument.startswith("-"):
                flag = next(iter(flags & {argument.partition("=")[0]}), None)
            elif flag and spread[-1] != flag:
                if owed and Path(argument).exists():
                    flag = None
                else:
                    spread.append(flag)
            spread.append(argument)
        return super().parse_args(ctx, spread)
