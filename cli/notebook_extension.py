"""`%load_ext autograd_fix`: a cell that crashes with one of autograd's errors gets the answer under it."""

from __future__ import annotations

import ast
from typing import Any

from autograd_fix.cli import cell_magic
from autograd_fix.cli.explain import answer_to_crash


class _Listener:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._cell_ids: dict[int, str] = {}
        """By the number of each run. A cell that is edited and run again replaces its old text."""

    def after_cell(self, result: Any) -> None:
        if result is None or not result.info.store_history:
            return  # the cell magic runs its body as a cell of its own, and reports on that itself
        if cell_id := getattr(result.info, "cell_id", None):
            self._cell_ids[result.execution_count] = cell_id
        error, formatter = result.error_in_exec, self._shell.InteractiveTB
        if type(error) is RuntimeError:
            lines = formatter.structured_traceback(RuntimeError, error, error.__traceback__)
            if answer := answer_to_crash(formatter.stb2text(lines), self._cells()):
                print("autograd-fix:", *answer, sep="\n")

    def _cells(self) -> dict[int, str]:
        history = enumerate(self._shell.history_manager.input_hist_parsed)
        latest = {self._cell_ids.get(number, source): (number, source) for number, source in history}
        return {number: source for number, source in sorted(latest.values()) if _is_python(source)}


def _is_python(source: str) -> bool:
    try:
        return bool(ast.parse(source).body)
    except (SyntaxError, ValueError):
        return False


def load(shell: Any) -> None:
    cell_magic.register(shell)
    listeners = shell.events.callbacks["post_run_cell"]
    if not any(isinstance(getattr(each, "__self__", None), _Listener) for each in listeners):
        shell.events.register("post_run_cell", _Listener(shell).after_cell)
