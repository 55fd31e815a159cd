"""`autograd-fix cure`: its flags and its help."""

from __future__ import annotations

from typing import Annotated

import typer

from autograd_fix.cli import flags
from autograd_fix.cli.console import UsageError
from autograd_fix.cli.cure_job import CureJob
from autograd_fix.cli.flags import ACTIONS, option
from autograd_fix.cli.formats import OutputFormat
from autograd_fix.cli.run import PROGRAM_FIRST, prepare
from autograd_fix.cli.settings import Layer, Settings
from autograd_fix.trace.journal import Plan

app = typer.Typer(rich_markup_mode=None, pretty_exceptions_enable=False, add_completion=False)


@app.command(cls=flags.Command, context_settings=PROGRAM_FIRST)
def cure(
    words: flags.Words = None,
    is_module: flags.IsModule = False,
    write: Annotated[bool, option(ACTIONS, "Apply the patch once it is proved.", "--write", "--fix")] = False,
    diff: Annotated[bool, option(ACTIONS, "Only print the patch. This is the default.", "--diff")] = False,
    steps: flags.Steps = None,
    select: flags.Select = None,
    ignore: flags.Ignore = None,
    unsafe_fixes: flags.UnsafeFixes = None,
    keep_dtype: flags.KeepDtype = None,
    isolated: flags.Isolated = False,
    output_format: flags.Format = OutputFormat.full,
    output_file: flags.OutputFile = None,
    upstream_patch: flags.UpstreamPatch = None,
    absolute_paths: flags.AbsolutePaths = False,
    statistics: flags.Statistics = False,
    exit_zero: flags.ExitZero = False,
    quiet: flags.Quiet = False,
) -> None:
    """Run a training that crashes, and print a patch that a second run has proved.

    The program runs up to its first fault. Each cure is then tried in a rerun that changes none of your
    files, and its gradients are compared with those of the program as written.

    - `autograd-fix cure train.py --lr 0.1` prints the patch.
    - `autograd-fix cure --write train.py` applies it.
    - `autograd-fix cure -- torchrun --nproc-per-node 2 train.py` takes any command.

    The exit code is 1 after a fault, cured or not, and 2 after wrong usage. Otherwise it is the program's.
    """
    if diff and write:
        raise UsageError("--diff and --write cannot be used together")
    given = Layer.from_flags(unsafe_fixes=unsafe_fixes, keep_dtype=keep_dtype, select=select, ignore=ignore)
    reports = [output_file, upstream_patch]
    program, settings = prepare("cure", words, is_module, given, isolated, reports, output_format, statistics)
    job = CureJob(
        program,
        Plan(steps),
        mode="write" if write else "diff",
        verify=True,
        settings=settings,
        rules=Settings().overridden(given).rules,
        output_format=output_format,
        output_file=output_file,
        upstream_patch=upstream_patch,
        absolute_paths=absolute_paths,
        statistics=statistics,
        exit_zero=exit_zero,
        quiet=quiet,
    )
    raise typer.Exit(job.run())
