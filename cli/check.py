"""The main command: its flags and its help."""

import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from autograd_fix import __version__
from autograd_fix.cli import COMMANDS, PROGRAM, console, flags
from autograd_fix.cli.console import UsageError
from autograd_fix.cli.flags import ACTIONS, FILES, FINDINGS, OUTPUT, option
from autograd_fix.cli.formats import OutputFormat
from autograd_fix.cli.job import Job
from autograd_fix.cli.settings import Layer, SettingsFinder


class _Command(flags.Command):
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


def _complete_command(incomplete: str) -> list[str]:
    """Offer nothing where a path fits, so that the shell completes it."""
    if not incomplete or not incomplete.isalpha() or any(Path().glob(incomplete + "*")):
        return []
    return [name for name in COMMANDS if name.startswith(incomplete)]


app = typer.Typer(rich_markup_mode=None, pretty_exceptions_enable=False)


@app.command(cls=_Command, context_settings=flags.SETTINGS)
def check(
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            autocompletion=_complete_command,
            help="Files, notebooks and folders, or `-` for standard input. The default is this folder.",
            show_default=False,
        ),
    ] = None,
    diff: Annotated[bool, option(ACTIONS, "Print the fixes as a patch.", "--diff")] = False,
    write: Annotated[bool, option(ACTIONS, "Apply the fixes.", "--write", "--fix")] = False,
    interactive: Annotated[bool, option(ACTIONS, "Ask about each fix.", "--interactive", "-i")] = False,
    add_noqa: Annotated[bool, option(ACTIONS, "Silence every finding with a comment.", "--add-noqa")] = False,
    minimal: flags.Minimal = None,
    select: flags.Select = None,
    extend_select: Annotated[list[str] | None, flags.rules("Report these rules as well.")] = None,
    ignore: flags.Ignore = None,
    since: Annotated[
        str | None, option(FINDINGS, "Report only what is new since this commit.", metavar="REF")
    ] = None,
    line_ranges: Annotated[
        list[str] | None, option(FINDINGS, "Report only these lines of one file.", metavar="START-END")
    ] = None,
    assume_tensors: flags.AssumeTensors = None,
    unsafe_fixes: flags.UnsafeFixes = None,
    keep_dtype: flags.KeepDtype = None,
    exclude: Annotated[
        list[str] | None, option(FILES, "Skip these files and folders.", metavar="GLOBS")
    ] = None,
    extend_exclude: Annotated[list[str] | None, option(FILES, "Skip these as well.", metavar="GLOBS")] = None,
    force_exclude: Annotated[bool | None, option(FILES, "Skip an excluded file even if it is named.")] = None,
    respect_gitignore: Annotated[
        bool | None, option(FILES, "Skip what git ignores. This is the default.")
    ] = None,
    isolated: flags.Isolated = False,
    stdin_filename: Annotated[
        str | None, option(FILES, "Take standard input for this file.", metavar="PATH")
    ] = None,
    jobs: Annotated[
        int | None, option(FILES, "Use this many processes.", "--jobs", "-j", min=1, max=256, metavar="N")
    ] = None,
    output_format: flags.Format = OutputFormat.full,
    output_file: flags.OutputFile = None,
    absolute_paths: flags.AbsolutePaths = False,
    statistics: flags.Statistics = False,
    fail_on: Annotated[
        str | None,
        option(
            OUTPUT,
            "Exit with code 1 only from this severity up: warning, suspect or error.",
            metavar="SEVERITY",
        ),
    ] = None,
    exit_zero: flags.ExitZero = False,
    verbose: Annotated[
        bool, option(OUTPUT, "List what was declined, cleared or cut short, and why.", "--verbose", "-v")
    ] = False,
    quiet: flags.Quiet = False,
    silent: Annotated[bool, option(OUTPUT, "Print nothing but a patch.", "--silent", "-s")] = False,
    version: Annotated[
        bool,
        typer.Option("--version", "-V", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Find and fix the in-place writes that break PyTorch's backward pass.

    - `autograd-fix cure train.py` goes from a training that crashes to a proved patch.
    - `autograd-fix explain post.txt` answers a pasted error or post, and `explain AGF101` a rule.
    - `autograd-fix src/` reports from the source alone. Add `--diff` to see the fixes, or `--write`.
    - `autograd-fix run train.py` only watches the program, or keeps it going.
    - `autograd-fix server` is the language server.

    For a model that you have installed, call `autograd_fix.out_of_place(model)` in your own code.

    The exit code is 0 if nothing is left, 1 for findings or a patch, and 2 for wrong usage or a failed file.
    """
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
        given = Layer.from_flags(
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
            settings=SettingsFinder(given, isolated=isolated),
            stdin=source,
            stdin_filename=Path(stdin_filename) if stdin_filename else None,
            line_ranges=tuple(map(_line_range, line_ranges)) if line_ranges else None,
            jobs=jobs,
            output_format=output_format,
            output_file=output_file,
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
