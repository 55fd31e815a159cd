"""The options that several commands share, each with its help, and the way that help is shown."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from autograd_fix.cli.formats import OutputFormat
from autograd_fix.rules import Rule

ACTIONS, FINDINGS, FIXES, FILES, OUTPUT = "What to do", "What to report", "Fixes", "Files", "Output"
SETTINGS = {"help_option_names": ["-h", "--help"]}


class Command(TyperCommand):
    """Help in groups. Errors stay plain text, which wraps no path."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        from typer.rich_utils import rich_format_help

        for each in self.get_params(ctx):
            if isinstance(each, TyperOption) and each.is_flag:
                # Columns for the type and the opposite would cut long names short at 80 characters.
                each.help = " ".join(
                    [each.help or "", *(f"`{no}` turns it off." for no in each.secondary_opts)]
                )
                each.metavar, each.secondary_opts = "", []
        rich_format_help(obj=self, ctx=ctx, markup_mode="markdown")


def option(panel: str, text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, show_default=False, **more)


def _complete_rule(incomplete: str) -> list[str]:
    return [name for rule in Rule for name in (rule.code, rule.slug) if name.startswith(incomplete)]


def rules(text: str) -> Any:
    return option(FINDINGS, text, autocompletion=_complete_rule, metavar="RULES")


Minimal = Annotated[bool | None, option(FINDINGS, "Report and fix only the writes that break backward.")]
Select = Annotated[list[str] | None, rules("Report only these rules: codes, prefixes or names.")]
Ignore = Annotated[list[str] | None, rules("Do not report these rules.")]
AssumeTensors = Annotated[bool | None, option(FINDINGS, "Take every value of unknown type for a tensor.")]
UnsafeFixes = Annotated[bool | None, option(FIXES, "Also apply the fixes that may change what is trained.")]
KeepDtype = Annotated[
    bool | None, option(FIXES, "Keep the dtype where `a = a + b` could widen it. This is the default.")
]
Isolated = Annotated[bool, option(FILES, "Ignore the settings in pyproject.toml.", "--isolated")]
Format = Annotated[
    OutputFormat,
    option(OUTPUT, "Write the report as full, concise, json, github or sarif.", metavar="FORMAT"),
]
OutputFile = Annotated[
    Path | None, option(OUTPUT, "Write the report to this file.", "--output-file", "-o", metavar="PATH")
]
AbsolutePaths = Annotated[bool, option(OUTPUT, "Show absolute paths.", "--absolute-paths")]
Statistics = Annotated[bool, option(OUTPUT, "Count the findings of each rule.", "--statistics")]
ExitZero = Annotated[bool, option(OUTPUT, "Exit with code 0 even if there are findings.", "--exit-zero")]
Quiet = Annotated[bool, option(OUTPUT, "Leave out the summary.", "--quiet", "-q")]

Words = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="SCRIPT | -m MODULE | -- COMMAND [ARG]...",
        help="The program, and after it its own arguments.",
        show_default=False,
    ),
]
IsModule = Annotated[bool, option(ACTIONS, "Run a module, as `python -m` does.", "-m")]
Steps = Annotated[int | None, option(ACTIONS, "Stop after this many optimizer steps.", min=1, metavar="N")]
UpstreamPatch = Annotated[
    Path | None, option(OUTPUT, "Write the patch for an installed package to this file.", metavar="PATH")
]
