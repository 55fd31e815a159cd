"""Start a helper process that imports nothing from the user's folder."""

from __future__ import annotations

import multiprocessing
import os
import sysconfig
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from typing import Any, Literal


def start(method: Literal["fork", "spawn"], work: Callable[..., None], *arguments: Any) -> BaseProcess:
    """`spawn` runs `python -c`, which imports from the working folder first.

    A project's own `signal.py` or `types.py` would run in the place of Python's, so the process starts in the
    standard library's folder and then goes back.
    """
    context: Any = multiprocessing.get_context(method)
    folder = os.getcwd()
    process: BaseProcess = context.Process(target=_work_in, args=(folder, work, *arguments), daemon=True)
    os.chdir(sysconfig.get_path("stdlib"))
    try:
        process.start()
    finally:
        os.chdir(folder)
    return process


def _work_in(folder: str, work: Callable[..., None], *arguments: Any) -> None:
    os.chdir(folder)
    work(*arguments)
