"""`autograd-fix explain`: a rule's page, or one of torch's errors in plain words."""

import codecs
import difflib
import os
import re
import shutil
import sys
import textwrap
from pathlib import Path
from typing import Annotated

import typer

from autograd_fix.cli import PROGRAM, console
from autograd_fix.cli.console import UsageError, paint, printable
from autograd_fix.explain import decoding, message, pages, post
from autograd_fix.rules import Rule

MAX_INPUT_BYTES = 16 * 1024 * 1024
_LABEL_WIDTH = 14
_SPEAKS_OF_AUTOGRAD = re.compile("in.?place|backward", re.IGNORECASE)
_NAMES = [name for rule in Rule for name in (rule.code, rule.slug)]

app = typer.Typer(rich_markup_mode=None, pretty_exceptions_enable=False, add_completion=False)


def _complete(incomplete: str) -> list[str]:
    return [name for name in _NAMES if name.startswith(incomplete)]


@app.command(context_settings={"help_option_names": ["-h", "--help"]})
def explain(
    subject: Annotated[
        str | None,
        typer.Argument(
            metavar="RULE | FILE | -",
            help="A rule's code or name; or a file, or - for standard input, with an error or a whole post.",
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
      autograd-fix explain post.txt
      python train.py 2>&1 | autograd-fix explain -
    """
    if subject is None:
        text = _rule_list()
    elif rule := pages.find_rule(subject):
        if paths:
            raise UsageError("explain takes one rule at a time")
        text = pages.page(rule)
    elif subject == "-" or os.path.exists(subject):
        text = _answer(_read(subject), paths or [], console.wants_colour(sys.stdout))
    elif " " in subject.strip():
        text = _answer(subject, paths or [], console.wants_colour(sys.stdout))
    elif "." in subject or os.sep in subject:
        raise UsageError(f"{subject}: does not exist")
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


def _read(name: str) -> str:
    if name != "-":
        try:
            with open(name, "rb") as file:
                data = file.read(MAX_INPUT_BYTES + 1)
        except OSError as error:
            raise UsageError(f"{name}: cannot be read: {error.strerror}") from None
    elif sys.stdin is None:
        raise UsageError("standard input is closed")
    else:
        if sys.stdin.isatty():
            end = "Ctrl-Z and Enter" if sys.platform == "win32" else "Ctrl-D"
            console.emit(f"Paste the error or the whole post, then press {end} on a new line.\n", sys.stderr)
        data = sys.stdin.buffer.read(MAX_INPUT_BYTES + 1)
    if len(data) > MAX_INPUT_BYTES:
        source = "standard input" if name == "-" else name
        raise UsageError(f"{source} is longer than {MAX_INPUT_BYTES >> 20} MB; pass only the end of the log")
    # PowerShell redirects to UTF-16.
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")


def answer_to_crash(traceback: str) -> list[str]:
    """The lines that `explain` gives for it. None unless it ends in one of autograd's errors."""
    if message.parse(traceback) is None:
        return []
    return [
        "This is what its error says, read against the source:",
        "",
        *_answer(traceback, [], False).splitlines(),
    ]


def _answer(text: str, paths: list[Path], colour: bool) -> str:
    from autograd_fix.cli.likeliest_lines import likeliest_lines

    error, code = message.parse(text), post.program_in(text)
    if error is None and not (code and _SPEAKS_OF_AUTOGRAD.search(text)):
        raise UsageError(
            "this is not one of autograd's in-place, leaf, view or second-backward errors; "
            "paste the whole line that starts with RuntimeError"
        )
    error = error or message.TorchError(message.Kind.OVERWRITTEN)
    decoded = decoding.decode(error)
    lines = _in_words(decoded, colour)
    if decoded.rules:
        lines += ["", *likeliest_lines(error, decoded.rules, code, paths, colour)]
    return "\n".join(lines) + "\n"


def _in_words(decoded: decoding.Decoding, colour: bool) -> list[str]:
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
    return lines
