"""`autograd-fix run`: its flags, its help, and what it can check before the program starts."""

import importlib.machinery
import importlib.util
import os
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from autograd_fix.cli.console import UsageError
from autograd_fix.cli.formats import OutputFormat
from autograd_fix.cli.report_file import check_report_path
from autograd_fix.cli.run_job import RunJob
from autograd_fix.cli.settings import Layer, Settings, SettingsFinder
from autograd_fix.trace.journal import Plan
from autograd_fix.trace.program import Program, as_command
from autograd_fix.trace.requirements import TorchUnavailable, require_torch

HELP = """\
Usage: autograd-fix run [OPTIONS] SCRIPT | -m MODULE | -- COMMAND  [ARG...]
Run a program, and name each write that breaks its backward pass.

Examples:
  autograd-fix run train.py --lr 0.1         what follows SCRIPT is the program's
  autograd-fix run --steps 3 --diff train.py          three steps, then the patch
  autograd-fix run --verify --write train.py          write it if it is proved
  autograd-fix run -- torchrun --nproc-per-node 2 train.py   or bash, pytest, ...
Options:
  --steps N      stop after N optimizer steps
  --keep-going   train on: copy what a write would spoil, and report each fault
  --diff         only the patch on stdout      --write   apply it (also --fix)
  --verify       run the patch, writing no file, and compare its gradients
  --unsafe-fixes, --keep-dtype, --assume-tensors, --minimal, --isolated
  --select, --ignore RULES    codes, prefixes or names
  --output-format full|concise|json|github|sarif, -o, --output-file PATH
  --statistics, --absolute-paths, --exit-zero, -q, --quiet, -h, --help
Exit code: 1 after a fault, fixed or not; 2 wrong usage or a failed file;
otherwise the program's own."""


class _OneScreenHelp(TyperCommand):
    def get_help(self, ctx: Any) -> str:
        return HELP


app = typer.Typer(rich_markup_mode=None, pretty_exceptions_enable=False, add_completion=False)


@app.command(
    cls=_OneScreenHelp,
    context_settings={"help_option_names": ["-h", "--help"], "allow_interspersed_args": False},
)
def run(
    words: Annotated[list[str] | None, typer.Argument()] = None,
    is_module: Annotated[bool, typer.Option("-m")] = False,
    steps: Annotated[int | None, typer.Option(min=1)] = None,
    keep_going: Annotated[bool, typer.Option("--keep-going")] = False,
    diff: Annotated[bool, typer.Option("--diff")] = False,
    write: Annotated[bool, typer.Option("--write", "--fix")] = False,
    verify: Annotated[bool, typer.Option("--verify")] = False,
    minimal: bool | None = None,
    unsafe_fixes: bool | None = None,
    assume_tensors: bool | None = None,
    keep_dtype: bool | None = None,
    select: list[str] | None = None,
    ignore: list[str] | None = None,
    isolated: Annotated[bool, typer.Option("--isolated")] = False,
    output_format: OutputFormat = OutputFormat.full,
    output_file: Annotated[Path | None, typer.Option("--output-file", "-o")] = None,
    absolute_paths: Annotated[bool, typer.Option("--absolute-paths")] = False,
    statistics: Annotated[bool, typer.Option("--statistics")] = False,
    exit_zero: Annotated[bool, typer.Option("--exit-zero")] = False,
    quiet: Annotated[bool, typer.Option("--quiet", "-q")] = False,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Changes nothing here.")] = False,
) -> None:
    if not words:
        raise UsageError("name the program: `autograd-fix run SCRIPT`, `run -m MODULE` or `run -- COMMAND`")
    if diff and write:
        raise UsageError("--diff and --write cannot be used together")
    if statistics and not (output_format.is_for_people or output_format is OutputFormat.json):
        raise UsageError(f"--statistics has no {output_format.value} format")
    program = _program(words, is_module)
    if output_file is not None:
        check_report_path(output_file, program.scripts)
    flags = Layer.from_flags(
        minimal=minimal,
        unsafe_fixes=unsafe_fixes,
        assume_tensors=assume_tensors,
        keep_dtype=keep_dtype,
        select=select,
        ignore=ignore,
    )
    settings = SettingsFinder(flags, isolated=isolated)
    # A wrong setting must not surface only after hours of training.
    settings.for_folder(program.scripts[0].parent if program.scripts else Path.cwd())
    job = RunJob(
        program,
        Plan(steps, keep_going),
        mode="diff" if diff else "write" if write else "report",
        verify=verify,
        settings=settings,
        rules=Settings().overridden(flags).rules,
        output_format=output_format,
        output_file=output_file,
        absolute_paths=absolute_paths,
        statistics=statistics,
        exit_zero=exit_zero,
        quiet=quiet,
    )
    raise typer.Exit(job.run())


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
