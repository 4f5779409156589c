"""Lays out `--help` as plain text. Typer's own boxes cut long option names short at 80 columns."""

from collections import defaultdict
from typing import Any

from typer.core import TyperArgument, TyperCommand

# Typer names a value after its Python type.
PLACEHOLDERS = {
    "<int range>": "N",
    "<int>": "N",
    "<float range>": "X",
    "<float>": "X",
    "<path>": "PATH",
    "<str>": "TEXT",
}


class PlainHelp(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        required = (
            self._row(param, ctx)[0].split(", ", 1)[-1] for param in self.params if _is_needed_option(param)
        )
        arguments = (self._row(param, ctx)[0] for param in self.params if isinstance(param, TyperArgument))
        return [*arguments, *required, "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = defaultdict(list, Arguments=[], Options=[])
        for param in self.get_params(ctx):
            usual = "Arguments" if isinstance(param, TyperArgument) else "Options"
            sections[getattr(param, "rich_help_panel", None) or usual].append(self._row(param, ctx))
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    @staticmethod
    def _row(param: Any, ctx: Any) -> tuple[str, str]:
        if isinstance(param, TyperArgument):
            name = f"{param.name}{'...' * (param.nargs != 1)}".upper()
            return param.metavar or (name if param.required else f"[{name}]"), param.help or ""
        name, text = param.get_help_record(ctx)
        for type_name, placeholder in PLACEHOLDERS.items():
            name = name.replace(type_name, placeholder)
        return name, text


def _is_needed_option(param: Any) -> bool:
    return param.required and not isinstance(param, TyperArgument)
