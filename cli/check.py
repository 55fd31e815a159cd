"""The main command: its flags and its help."""

import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from autograd_fix import __version__
from autograd_fix.cli import COMMANDS, PROGRAM, console
from autograd_fix.cli.console import UsageError
from autograd_fix.cli.formats import OutputFormat
from autograd_fix.cli.job import Job
from autograd_fix.cli.settings import Layer, SettingsFinder
from autograd_fix.rules import Rule

HELP = """\
Usage: autograd-fix [OPTIONS] [PATH... | -]
Find and fix the in-place writes that break PyTorch's backward pass.
Examples:
  autograd-fix .                    report; never writes
  autograd-fix --minimal --diff .   the patch for the errors alone
  autograd-fix --write src/         apply all safe fixes (also --fix)
  autograd-fix run train.py         watch the real program for the faulty write
  autograd-fix explain AGF101       a rule's page; with -, decode a pasted error
  autograd-fix server               language server on stdio
Options:
  -i, --interactive  ask about each fix  --add-noqa      silence all findings
  --since REF        only what changed since then   --fail-on SEVERITY
  --minimal          no warnings         --unsafe-fixes  may change training
  --assume-tensors   when nothing shows  --keep-dtype    cast results back
  --select, --extend-select, --ignore RULES    codes, prefixes or names
  --exclude, --extend-exclude GLOBS, --force-exclude, --no-respect-gitignore
  --line-ranges START-END   only these lines   --isolated  no pyproject.toml
  --stdin-filename PATH     where - belongs    -j, --jobs N  worker processes
  --output-format full|concise|json|github|sarif, -o, --output-file PATH
  --statistics, --absolute-paths, --exit-zero, -q, --quiet, -s, --silent
  -v, --verbose   list declined writes, cleared faults and unfinished functions
  --install-completion, --show-completion, -V, --version, -h, --help
Exit code: 0 nothing left, 1 findings or a diff, 2 wrong usage or a failed file."""


class _Command(TyperCommand):
    def get_help(self, ctx: Any) -> str:
        return HELP

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        is_filter = "-" in args and not {"--write", "--fix"}.isdisjoint(args)
        try:
            return super().parse_args(ctx, args)
        except Exception as error:
            if is_filter and not isinstance(error, typer.Exit) and not sys.stdin.isatty():
                console.emit(sys.stdin.buffer.read(), sys.stdout)  # a mistyped flag must not empty the buffer
            raise


def _print_version(wanted: bool) -> None:
    if wanted:
        console.emit(f"{PROGRAM} {__version__}\n", sys.stdout)
        raise typer.Exit


def _complete_rule(incomplete: str) -> list[str]:
    return [name for rule in Rule for name in (rule.code, rule.slug) if name.startswith(incomplete)]


def _complete_command(incomplete: str) -> list[str]:
    """Offer nothing where a path fits, so that the shell completes it."""
    if not incomplete or not incomplete.isalpha() or any(Path().glob(incomplete + "*")):
        return []
    return [name for name in COMMANDS if name.startswith(incomplete)]


_Rules = Annotated[list[str] | None, typer.Option(autocompletion=_complete_rule)]

app = typer.Typer(rich_markup_mode=None, pretty_exceptions_enable=False)


@app.command(cls=_Command, context_settings={"help_option_names": ["-h", "--help"]})
def check(
    paths: Annotated[list[str] | None, typer.Argument(autocompletion=_complete_command)] = None,
    diff: Annotated[bool, typer.Option("--diff")] = False,
    write: Annotated[bool, typer.Option("--write", "--fix")] = False,
    interactive: Annotated[bool, typer.Option("--interactive", "-i")] = False,
    add_noqa: Annotated[bool, typer.Option("--add-noqa")] = False,
    since: str | None = None,
    minimal: bool | None = None,
    unsafe_fixes: bool | None = None,
    assume_tensors: bool | None = None,
    keep_dtype: bool | None = None,
    fail_on: str | None = None,
    select: _Rules = None,
    extend_select: _Rules = None,
    ignore: _Rules = None,
    exclude: list[str] | None = None,
    extend_exclude: list[str] | None = None,
    force_exclude: bool | None = None,
    respect_gitignore: bool | None = None,
    isolated: Annotated[bool, typer.Option("--isolated")] = False,
    line_ranges: list[str] | None = None,
    stdin_filename: str | None = None,
    jobs: Annotated[int | None, typer.Option("--jobs", "-j", min=1, max=256)] = None,
    output_format: OutputFormat = OutputFormat.full,
    output_file: Annotated[str | None, typer.Option("--output-file", "-o")] = None,
    absolute_paths: Annotated[bool, typer.Option("--absolute-paths")] = False,
    statistics: Annotated[bool, typer.Option("--statistics")] = False,
    exit_zero: Annotated[bool, typer.Option("--exit-zero")] = False,
    verbose: Annotated[bool, typer.Option("--verbose", "-v")] = False,
    quiet: Annotated[bool, typer.Option("--quiet", "-q")] = False,
    silent: Annotated[bool, typer.Option("--silent", "-s")] = False,
    version: Annotated[bool, typer.Option("--version", "-V", callback=_print_version, is_eager=True)] = False,
) -> None:
    files = [Path(path) for path in paths or () if path != "-"]
    reads_stdin = "-" in (paths or ()) or (stdin_filename is not None and not files)
    source = sys.stdin.buffer.read() if reads_stdin else None
    write = write or ((interactive or add_noqa) and not diff)
    try:
        if diff and write:
            raise UsageError("--diff and --write cannot be used together")
        if interactive and (add_noqa or reads_stdin):
            raise UsageError("--interactive reads its answers from standard input, and takes no --add-noqa")
        if files and (reads_stdin or stdin_filename):
            raise UsageError("standard input cannot be checked together with other paths")
        if statistics and not (output_format.is_for_people or output_format is OutputFormat.json):
            raise UsageError(f"--statistics has no {output_format.value} format")
        flags = Layer.from_flags(
            minimal=minimal,
            unsafe_fixes=unsafe_fixes,
            assume_tensors=assume_tensors,
            keep_dtype=keep_dtype,
            fail_on=fail_on,
            select=select,
            extend_select=extend_select,
            ignore=ignore,
            exclude=exclude,
            extend_exclude=extend_exclude,
            force_exclude=force_exclude,
            respect_gitignore=respect_gitignore,
        )
        code, source = Job(
            mode="diff" if diff else "write" if write else "report",
            paths=files if files or reads_stdin else [Path()],
            settings=SettingsFinder(flags, isolated=isolated),
            stdin=source,
            stdin_filename=Path(stdin_filename) if stdin_filename else None,
            line_ranges=tuple(map(_line_range, line_ranges)) if line_ranges else None,
            jobs=jobs,
            output_format=output_format,
            output_file=Path(output_file) if output_file else None,
            absolute_paths=absolute_paths,
            statistics=statistics,
            exit_zero=exit_zero,
            verbose=verbose and not quiet,
            quiet=quiet,
            silent=silent,
            review="interactive" if interactive else "add-noqa" if add_noqa else None,
            since=since,
        ).run()
    except KeyboardInterrupt:
        console.complain("interrupted; each file is either unchanged or fully fixed")
        code = console.EXIT_INTERRUPTED
    finally:
        # An editor replaces its buffer with what we print, whatever went wrong.
        if write and reads_stdin and source:
            console.emit(source, sys.stdout)
    raise typer.Exit(code)


def _line_range(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*([0-9]{1,9})(?:-([0-9]{1,9}))?\s*", text)
    if match is None or not 1 <= int(match[1]) <= int(match[2] or match[1]):
        raise UsageError(f"--line-ranges: {text!r} is not START-END with 1 <= START <= END")
    return int(match[1]), int(match[2] or match[1])
