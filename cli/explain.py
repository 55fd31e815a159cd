"""`autograd-fix explain`: a rule's page, or one of torch's errors in plain words."""

import codecs
import difflib
import os
import shlex
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from autograd_fix.cli import PROGRAM, console, flags
from autograd_fix.cli.console import UsageError, paint, printable
from autograd_fix.explain import message, pages, thread
from autograd_fix.explain.thread import Question
from autograd_fix.rules import Rule

MAX_INPUT_BYTES = 16 * 1024 * 1024
_MAX_ANSWERS = 8
_NAMES = [name for rule in Rule for name in (rule.code, rule.slug)]

app = typer.Typer(rich_markup_mode=None, pretty_exceptions_enable=False, add_completion=False)


def _complete(incomplete: str) -> list[str]:
    return [name for name in _NAMES if name.startswith(incomplete)]


@app.command(cls=flags.Command, context_settings=flags.SETTINGS)
def explain(
    subject: Annotated[
        str | None,
        typer.Argument(
            metavar="RULE | FILE | -",
            help="A file with an error or a whole post, `-` for standard input, or a rule's code or name.",
            show_default=False,
            autocompletion=_complete,
        ),
    ] = None,
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="PATH",
            help="The code in which to look for the cause. The default is the current folder.",
            show_default=False,
        ),
    ] = None,
) -> None:
    """Name the line behind one of torch's errors, and its cure. Nothing is run, and no file is changed.

    It reads a message, a traceback or a whole forum thread, and looks for the cause in the code there and
    in your project.

    - `autograd-fix explain post.txt` answers each error in the file.
    - `python train.py 2>&1 | autograd-fix explain -` answers a crash.
    - `autograd-fix explain AGF101` prints a rule's page, and `autograd-fix explain` lists the rules.

    The exit code is 0, or 2 if the text has no error that it knows.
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
        [*lines, "", f"`{PROGRAM} explain RULE` shows a page; `{PROGRAM} explain -` answers an error.", ""]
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


def answer_to_crash(traceback: str, cells: Mapping[int, str] | None = None) -> list[str]:
    """The lines that `explain` gives for it, or none if it holds no error of autograd's.

    `cells` has the Python of the notebook's cells that have run, by their numbers.
    """
    if message.parse(traceback) is None:
        return []
    questions = thread.questions_in(traceback)
    if cells:
        split = {number: source.rstrip("\n").split("\n") for number, source in cells.items()}
        code = "".join(f"{line}\n" for lines in split.values() for line in lines)
        origins = [f"Cell In[{n}], line {row + 1}" for n, lines in split.items() for row in range(len(lines))]
        questions = [replace(each, code=code, origins=tuple(origins)) for each in questions]
    return list(_answers(questions, [], colour=False, is_quiet=True))


def _answer(text: str, paths: list[Path], colour: bool) -> str:
    questions = thread.questions_in(text)
    if not questions:
        raise UsageError(
            "this is not one of autograd's in-place, leaf, view or second-backward errors; "
            "paste the whole line that starts with RuntimeError"
        )
    lines = list(_answers(questions, paths, colour, is_quiet=False))
    if step := _next_step(questions[0].error):
        lines += ["", *step]
    return "".join(line + "\n" for line in lines)


def _answers(questions: list[Question], paths: list[Path], colour: bool, is_quiet: bool) -> Iterator[str]:
    # The engine takes a while to import, and a rule's page does not need it.
    from autograd_fix.cli.likeliest_lines import Project, answer, is_too_wide, paragraph

    project = Project(paths, is_quiet)
    for number, question in enumerate(questions[:_MAX_ANSWERS], 1):
        if len(questions) > 1:
            heading = f"Error {number} of {len(questions)}, on line {question.line} of the text"
            yield from [""] * (number > 1) + [paint(heading, "blue", colour)]
        yield from answer(question, project, colour)
    if len(questions) > _MAX_ANSWERS:
        yield from ("", f"Only the first {_MAX_ANSWERS} errors are answered; pass the rest on their own.")
    if not paths and is_too_wide():
        yield from ("", *paragraph(f"To search your own code, name its folder: `{PROGRAM} explain - PATH`."))


def _next_step(error: message.TorchError) -> list[str]:
    """A notebook has no script, and `out_of_place` needs no run."""
    if error.is_of_hook or any(frame.is_cell for frame in error.frames):
        return []
    if error.installed and not error.kind.is_raised_by_backward:
        return []
    outermost = error.frames[0] if error.frames else None
    if outermost is None or outermost.function != "<module>" or not outermost.file.endswith(".py"):
        return [
            "If you have a script that crashes, this runs it and proves a patch:",
            f"    {PROGRAM} cure SCRIPT",
        ]
    script = shlex.quote(console.display_path(Path(outermost.file)))
    script = "./" + script if script.startswith("-") else script
    return [
        "To get a patch that a second run has proved, run this with the script's usual arguments:",
        f"    {PROGRAM} cure {printable(script)}",
    ]
