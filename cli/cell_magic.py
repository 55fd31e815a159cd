"""`%%autograd_fix`: run a cell under the tracer, and show its faults and the cured cells."""

from __future__ import annotations

import json
import linecache
import time
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from autograd_fix.cli.dependency_report import ways_on
from autograd_fix.cli.discovery import is_generated_file
from autograd_fix.cli.patches import Patch
from autograd_fix.cli.text_report import choices
from autograd_fix.findings import Place
from autograd_fix.fixing.selection import Selection
from autograd_fix.options import Options
from autograd_fix.source.document import Document
from autograd_fix.trace.block import AutogradFault, Trace, render
from autograd_fix.trace.faults import Fault, state_of_gradients, to_findings
from autograd_fix.trace.repair import Repair

_MAGIC = "%%autograd_fix"
_STAND_IN = f"# {_MAGIC}\n"
"""Keeps the numbers of the cell's lines."""
_OVERWRITTEN = "modified by an inplace operation"
_INCLUDE_THE_FORWARD = (
    "The forward ran before this cell, so the tracer did not see what it saved. Put the forward, and "
    f"everything up to the backward, into one cell under {_MAGIC}, and run that."
)


class _CellFailed(RuntimeError):
    """Stops "Run all". IPython shows what `_render_traceback_` gives in place of a traceback."""

    def _render_traceback_(self) -> list[str]:
        return [str(self)]


def register(shell: Any) -> None:
    def autograd_fix(line: str, cell: str) -> None:
        """Trace the cell, and name each write that breaks its backward pass.

        With --keep-going the cell runs to its end, with right gradients.
        """
        if line.split() not in ([], ["--keep-going"]):
            raise _CellFailed(f"{_MAGIC} takes only --keep-going")
        _run(shell, _as_run(f"{_MAGIC}\n{cell}"), keep_going=bool(line.split()))

    shell.register_magic_function(autograd_fix, "cell")


def _run(shell: Any, cell: str, *, keep_going: bool) -> None:
    block, started = Trace(keep_going=keep_going), time.time()

    def show_other_errors(_: Any, *error: Any, tb_offset: int | None = None) -> None:
        if not block.read_error(error[1]):
            shell.showtraceback(error, tb_offset=tb_offset)
            if _OVERWRITTEN in str(error[1]):
                print(_INCLUDE_THE_FORWARD)

    numbers = getattr(shell.compile, "_filename_map", {})
    earlier = set(numbers)
    theirs = shell.custom_exceptions, shell.CustomTB
    shell.set_custom_exc((RuntimeError,), show_other_errors)
    try:
        with block:
            is_finished = shell.run_cell(cell).success
    except AutogradFault:
        pass
    finally:
        shell.custom_exceptions, shell.CustomTB = theirs
    for name in numbers.keys() - earlier:  # IPython has counted on, and would call this cell the next
        numbers[name] = len(shell.history_manager.input_hist_raw) - 1
    if block.faults:
        lines = [f"{render(finding)}\n" for finding in to_findings(block.faults)]
        lines += [*_cures(shell, cell, block.faults, started), *ways_on(block.faults, keeps_going=keep_going)]
        if keep_going and is_finished:
            lines.append(f"With --keep-going, {state_of_gradients(block.faults)}.")
        print("\n".join(lines))
    elif is_finished:
        print("Traced no fault in this cell.")
    if not is_finished:
        raise _CellFailed("The cell stopped at the fault above." if block.faults else "The cell failed.")


def _cures(shell: Any, cell: str, faults: Sequence[Fault], started: float) -> Iterator[str]:
    """A fix is only safe with all the cells in sight, so those that ran are made a notebook."""
    history = [_as_run(each) for each in shell.history_manager.input_hist_raw[1:] if each.strip()]
    sources = list(dict.fromkeys(reversed([*history, cell])))[::-1]
    cells = [{"cell_type": "code", "source": source} for source in sources]
    notebook = Document.from_text(Path("<cells>.ipynb").absolute(), json.dumps({"cells": cells}))
    numbers = {shell.transform_cell(source).strip(): number for number, source in enumerate(sources, 1)}

    def moved(place: Place) -> Place:
        number = numbers.get("".join(linecache.getlines(str(place.path))).strip())
        if number is None:
            return place
        shift, span = notebook.text_line(0, number), place.span
        span = span and replace(span, line=span.line + shift, end_line=span.end_line + shift)
        return Place(notebook.path, place.line + shift, span)

    def in_notebook(fault: Fault) -> Fault:
        values = {each.name: getattr(fault, each.name) for each in fields(fault)}
        values |= {name: moved(each) for name, each in values.items() if isinstance(each, Place)}
        if (training := fault.training) is not None:
            values["training"] = training.moved(moved)
        return Fault(**values)

    selection = Selection(Options(unsafe_fixes=True))
    repair = Repair(
        list(map(in_notebook, faults)),
        started,
        lambda _: selection,
        is_generated_file,
        {notebook.path: notebook.contents},
    )
    with repair.engine as engine:
        changes = engine.fix()
    if changes and any(each.fix and not each.fix.keeps_gradients for each in repair.findings):
        yield "This cure changes what is trained."
    for change in changes:
        if change.path != notebook.path:
            yield Patch([change]).plain().decode(errors="replace")
            continue
        for before, after in zip(sources, json.loads(change.after)["cells"], strict=True):
            if before != after["source"]:
                yield "The cured cell:" if before == cell else "The cured earlier cell, to run again:"
                yield f"\n{after['source'].removeprefix(_STAND_IN).rstrip()}\n"
    yield from dict.fromkeys(line for finding in repair.findings for line in choices(finding))
    if not changes:
        yield f"No fix is known; `!autograd-fix explain {faults[0].rule.code}` gives the cures."


def _as_run(source: str) -> str:
    """IPython drops blank lines at the top before it counts."""
    source = source.lstrip("\n")
    source = _STAND_IN + source.partition("\n")[2] if source.startswith(_MAGIC) else source
    return source.rstrip("\n") + "\n"
