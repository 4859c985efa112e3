"""Help pages that show placeholders such as `INPUT...` rather than Python types."""

import re
from typing import Any

from typer.core import TyperArgument, TyperCommand

_PYTHON_TYPE = re.compile(r" <(?:list\[)?(\w+)\]?>")
_PLACEHOLDERS = {"int": "N", "float": "X", "str": "TEXT"}


class PlainHelpCommand(TyperCommand):
    """A command whose usage line and parameter lists follow the POSIX conventions."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [param for param in self.get_params(ctx) if isinstance(param, TyperArgument)]
        pieces = [
            _format_argument(argument) if argument.required else f"[{_format_argument(argument)}]"
            for argument in arguments
        ]
        return ["[OPTIONS]", *pieces]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for param in self.get_params(ctx):
            record = param.get_help_record(ctx)
            if record is None:
                continue
            if isinstance(param, TyperArgument):
                sections["Arguments"].append((_format_argument(param), record[1]))
            else:
                sections["Options"].append((_PYTHON_TYPE.sub(_format_type, record[0]), record[1]))
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)


def _format_argument(argument: TyperArgument) -> str:
    name = (argument.metavar or str(argument.name).upper()).strip("[]").removesuffix("...")
    return name if argument.nargs == 1 else f"{name}..."


def _format_type(match: re.Match[str]) -> str:
    return f" {_PLACEHOLDERS.get(match[1], match[1].upper())}"
