"""`autograd-fix explain`: a rule's page, or one of torch's errors in plain words."""

import codecs
import difflib
import shutil
import sys
import textwrap
from pathlib import Path
from typing import Annotated

import typer

from autograd_fix.cli import PROGRAM, console
from autograd_fix.cli.console import UsageError, paint, printable
from autograd_fix.explain import decoding, message, pages, ranking
from autograd_fix.findings import Finding
from autograd_fix.rules import Rule

MAX_INPUT_BYTES = 16 * 1024 * 1024
_MAX_FITS = 5
_LABEL_WIDTH = 14
_NAMES = [name for rule in Rule for name in (rule.code, rule.slug)]

app = typer.Typer(rich_markup_mode=None, pretty_exceptions_enable=False, add_completion=False)


def _complete(incomplete: str) -> list[str]:
    return [name for name in _NAMES if name.startswith(incomplete)]


@app.command(context_settings={"help_option_names": ["-h", "--help"]})
def explain(
    subject: Annotated[
        str | None,
        typer.Argument(
            metavar="RULE | -",
            help="A rule's code or name, or - to read an error from standard input.",
            autocompletion=_complete,
        ),
    ] = None,
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="PATH", help="Where to look for the error's cause (default: .)."),
    ] = None,
) -> None:
    """Show a rule's page, or decode an error of torch's. With no argument, list the rules.

    \b
    Examples:
      autograd-fix explain AGF101
      autograd-fix explain stale-step
      python train.py 2>&1 | autograd-fix explain -
    """
    if subject is None:
        text = _rule_list()
    elif rule := pages.find_rule(subject):
        if paths:
            raise UsageError("explain takes one rule at a time")
        text = pages.page(rule)
    elif error := message.parse(_read_input() if subject == "-" else subject):
        text = _explanation(error, paths or [])
    elif subject == "-" or " " in subject.strip():
        raise UsageError(
            "this is not one of autograd's in-place, leaf, view or second-backward errors; "
            "paste the whole line that starts with RuntimeError"
        )
    else:
        nearest = difflib.get_close_matches(subject.lower(), [name.lower() for name in _NAMES], n=1)
        guess = f"did you mean {nearest[0].replace('agf', 'AGF')}? " if nearest else ""
        raise UsageError(f"no rule is called {subject!r}; {guess}`{PROGRAM} explain` lists them")
    console.emit(text, sys.stdout)


def _rule_list() -> str:
    width = max(len(rule.slug) for rule in Rule)
    lines = [f"{rule.code}  {rule.slug:{width}}  {pages.summary(rule)}" for rule in Rule]
    return "\n".join(
        [*lines, "", f"`{PROGRAM} explain RULE` shows a page; `{PROGRAM} explain -` decodes an error.", ""]
    )


def _read_input() -> str:
    if sys.stdin is None:
        raise UsageError("standard input is closed")
    if sys.stdin.isatty():
        end = "Ctrl-Z and Enter" if sys.platform == "win32" else "Ctrl-D"
        console.emit(f"Paste the error, then press {end} on a new line.\n", sys.stderr)
    data = sys.stdin.buffer.read(MAX_INPUT_BYTES + 1)
    if len(data) > MAX_INPUT_BYTES:
        raise UsageError(
            f"standard input is longer than {MAX_INPUT_BYTES >> 20} MB; pass only the end of the log"
        )
    # PowerShell redirects to UTF-16.
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")


def _explanation(error: message.TorchError, paths: list[Path]) -> str:
    decoded = decoding.decode(error)
    colour = console.wants_colour(sys.stdout)
    width = max(min(shutil.get_terminal_size().columns, 100), 40)
    lines = [paint(textwrap.fill(decoded.headline, width), "bold", colour), ""]
    sections = list(decoded.sections)
    if decoded.rules:
        sections.append(("Read on", f"{PROGRAM} explain {decoded.rules[0].slug}"))
    for label, paragraph in sections:
        first, *rest = textwrap.wrap(
            printable(paragraph), width - _LABEL_WIDTH, break_long_words=False, break_on_hyphens=False
        )
        lines += [paint(f"{label:{_LABEL_WIDTH}}", "cyan", colour) + first]
        lines += [" " * _LABEL_WIDTH + line for line in rest]
    if decoded.rules:
        lines += ["", *_fitting_findings(error, decoded.rules, paths, colour)]
    return "\n".join(lines) + "\n"


def _fitting_findings(
    error: message.TorchError, rules: tuple[Rule, ...], paths: list[Path], colour: bool
) -> list[str]:
    from autograd_fix.cli.discovery import Discovery
    from autograd_fix.cli.settings import Layer, SettingsFinder
    from autograd_fix.cli.text_report import Presentation, headline
    from autograd_fix.engine import Engine, automatic_jobs

    trace = f"`{PROGRAM} run SCRIPT` watches the real program and names the line."
    if not paths and Path.cwd() in (Path.home(), Path(Path.cwd().anchor)):
        return [f"To match it with your code, name the project: `{PROGRAM} explain - PATH`.", trace]
    found = Discovery(SettingsFinder(Layer.from_flags(minimal=Rule.OUT_ARGUMENT not in rules)))
    found.add_all(paths or [Path()])
    if found.problems and not found.targets:
        raise UsageError(found.problems[0].describe(console.display_path(found.problems[0].path)))
    jobs = automatic_jobs(list(found.targets))
    with Engine(found.targets.values(), jobs=jobs, progress=console.ProgressBar()) as engine:
        report = engine.report()

        def source_line(finding: Finding) -> str:
            if finding.cell is not None:
                return ""
            lines = engine.workspace.document(finding.path).code.split("\n")
            return "".join(lines[finding.span.line - 1 : finding.span.line])

        fits = ranking.rank(error, rules, report.findings, source_line)
    for problem in (*found.problems, *report.problems):
        console.complain(problem)
    if not fits:
        count = len(found.targets)
        return [f"No finding fits it in the {count} file{'' if count == 1 else 's'} checked.", trace]
    lines = ["The findings that fit it, best first:"]
    for fit in fits[:_MAX_FITS]:
        lines.append(headline(fit.finding, Presentation(colour)))
        lines += [f"    {printable(reason)}" for reason in fit.reasons]
    more = f" and {len(fits) - _MAX_FITS} more" if len(fits) > _MAX_FITS else ""
    return [*lines, "", f"`{PROGRAM} --minimal` shows the evidence for these{more}.", trace]
