"""`autograd-fix run`: its flags, its help, and what it can check before the program starts."""

import importlib.machinery
import importlib.util
import os
from pathlib import Path
from typing import Annotated

import typer

from autograd_fix.cli import flags
from autograd_fix.cli.console import UsageError
from autograd_fix.cli.flags import ACTIONS, option
from autograd_fix.cli.formats import OutputFormat
from autograd_fix.cli.report_file import check_report_path
from autograd_fix.cli.run_job import RunJob
from autograd_fix.cli.settings import Layer, Settings, SettingsFinder
from autograd_fix.trace.journal import Plan
from autograd_fix.trace.program import Program, as_command
from autograd_fix.trace.requirements import TorchUnavailable, require_torch

PROGRAM_FIRST = {**flags.SETTINGS, "allow_interspersed_args": False}

app = typer.Typer(rich_markup_mode=None, pretty_exceptions_enable=False, add_completion=False)


@app.command(cls=flags.Command, context_settings=PROGRAM_FIRST)
def run(
    words: flags.Words = None,
    is_module: flags.IsModule = False,
    steps: flags.Steps = None,
    keep_going: Annotated[
        bool,
        option(
            ACTIONS, "Train on with right gradients, by copying what a write would spoil.", "--keep-going"
        ),
    ] = False,
    diff: Annotated[bool, option(ACTIONS, "Print only the patch on standard output.", "--diff")] = False,
    write: Annotated[bool, option(ACTIONS, "Apply the patch.", "--write", "--fix")] = False,
    verify: Annotated[
        bool, option(ACTIONS, "Run the patch first, and compare its gradients.", "--verify")
    ] = False,
    minimal: flags.Minimal = None,
    select: flags.Select = None,
    ignore: flags.Ignore = None,
    assume_tensors: flags.AssumeTensors = None,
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
    verbose: Annotated[bool, typer.Option("--verbose", "-v", hidden=True)] = False,
) -> None:
    """Run a program, and name each write that breaks its backward pass.

    - `autograd-fix run train.py --lr 0.1` stops at the first faulty backward.
    - `autograd-fix run --keep-going train.py` trains on, with no edit.
    - `autograd-fix run -- torchrun --nproc-per-node 2 train.py` takes any command.

    To go from the crash to a proved patch in one command, use `autograd-fix cure`.

    The exit code is 1 after a fault, fixed or not, and 2 after wrong usage. Otherwise it is the program's.
    """
    if diff and write:
        raise UsageError("--diff and --write cannot be used together")
    given = Layer.from_flags(
        minimal=minimal,
        unsafe_fixes=unsafe_fixes,
        assume_tensors=assume_tensors,
        keep_dtype=keep_dtype,
        select=select,
        ignore=ignore,
    )
    reports = [output_file, upstream_patch]
    program, settings = prepare("run", words, is_module, given, isolated, reports, output_format, statistics)
    job = RunJob(
        program,
        Plan(steps, keep_going),
        mode="diff" if diff else "write" if write else "report",
        verify=verify,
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


def prepare(
    command: str,
    words: list[str] | None,
    is_module: bool,
    given: Layer,
    isolated: bool,
    reports: list[Path | None],
    output_format: OutputFormat,
    statistics: bool,
) -> tuple[Program, SettingsFinder]:
    """A wrong flag or setting must not surface only after hours of training."""
    if not words:
        forms = f"`autograd-fix {command} SCRIPT`, `{command} -m MODULE` or `{command} -- COMMAND`"
        raise UsageError(f"name the program: {forms}")
    if statistics and not (output_format.is_for_people or output_format is OutputFormat.json):
        raise UsageError(f"--statistics has no {output_format.value} format")
    program = _program(words, is_module)
    for path in filter(None, reports):
        check_report_path(path, program.scripts)
    settings = SettingsFinder(given, isolated=isolated)
    settings.for_folder(program.scripts[0].parent if program.scripts else Path.cwd())
    return program, settings


def _program(words: list[str], is_module: bool) -> Program:
    name, arguments = words[0], tuple(words[1:])
    if is_module:
        top = name.partition(".")[0]
        in_cwd = top and importlib.machinery.PathFinder.find_spec(top, [os.getcwd()])
        if not (in_cwd or (top and top != "__main__" and importlib.util.find_spec(top))):
            raise UsageError(f"no module named {name!r}")
    elif name.endswith(".ipynb"):
        raise UsageError(
            f"{name}: is a notebook; in it, use `%load_ext autograd_fix` and `%%autograd_fix`,"
            " or `with autograd_fix.trace():`"
        )
    elif command := as_command(name, arguments):
        return command  # its Python may be another environment's
    elif not os.path.exists(name):
        raise UsageError(
            f"{name}: does not exist" + ("" if name.endswith(".py") else ", and is no command on PATH")
        )
    elif os.path.isdir(name) and not os.path.isfile(os.path.join(name, "__main__.py")):
        raise UsageError(f"{name}: is a folder with no __main__.py")
    elif not os.access(name, os.R_OK):
        raise UsageError(f"{name}: cannot be read")
    try:
        require_torch()
    except TorchUnavailable as error:
        raise UsageError(str(error)) from None
    return Program(name, arguments, is_module)
