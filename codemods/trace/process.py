"""The tracer inside a program that `run` started: it reports to the journal, and stops the program."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import sys
import threading
import traceback
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, NoReturn

from autograd_fix.trace import gradients, interception, lifeline
from autograd_fix.trace.block import AutogradFault
from autograd_fix.trace.faults import Fault
from autograd_fix.trace.journal import Journal
from autograd_fix.trace.tracer import Tracer


class Stop(SystemExit):
    """Ends the program without a traceback, past any `except Exception`."""


readers: list[Callable[[BaseException | None], None]] = []
"""For a test runner, to show them the errors that it catches."""


def _end(exit_code: int) -> NoReturn:
    pytest = sys.modules.get("pytest")
    if pytest is not None and _is_inside_a_test():
        pytest.exit("stopped by autograd-fix", exit_code)  # it takes SystemExit for one test's failure
    raise Stop(exit_code)


def _is_inside_a_test() -> bool:
    return any(frame.f_code.co_name == "pytest_runtest_protocol" for frame, _ in traceback.walk_stack(None))


class JournalListener:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._plan = journal.plan()
        self._told: set[object] = set()
        self._faulty = False
        self._steps = 0
        self._exit_code: int | None = None

    @property
    def keeps_going(self) -> bool:
        return self._plan.keep_going

    def _is_news(self, what: object) -> bool:
        known = what in self._told
        self._told.add(what)
        return not known

    def _stop(self, reason: str, exit_code: int) -> NoReturn:
        self._journal.append("stopped", reason)
        self._exit_code = exit_code
        _end(exit_code)

    def found(self, fault: Fault) -> None:
        self._faulty = True
        if self._is_news(fault):
            self._journal.append("fault", fault.to_json())

    def backward_ended(self) -> None:
        if self._is_news("backward"):
            self._journal.append("backward")
        if self._faulty and not self._plan.keep_going:
            self._stop("fault", 1)

    def before_update(self) -> None:
        if self._exit_code is not None:  # a bare `except` caught the stop
            _end(self._exit_code)

    def stepped(self) -> None:
        self._steps += 1
        if self._plan.steps is not None and self._steps >= self._plan.steps:
            self._stop("steps", 0)

    def note(self, limit: str) -> None:
        if self._is_news(limit):
            self._journal.append("note", limit)


def on_fatal_error(undo: contextlib.ExitStack, read: Callable[[BaseException | None], None]) -> None:
    """Show `read` each exception that ends the process or a thread, whoever prints it."""
    exit_, thread_hook, run_process = sys.exit, threading.excepthook, BaseProcess.run

    def exit_from_handler(status: str | int | None = None, /) -> NoReturn:
        if status:  # launchers catch the error, print it and exit
            read(sys.exc_info()[1])
        exit_(status)

    def end_thread(arguments: threading.ExceptHookArgs) -> None:
        if not isinstance(arguments.exc_value, Stop):
            read(arguments.exc_value)
            thread_hook(arguments)
        elif (main := threading.main_thread()).is_alive() and main.ident:
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(main.ident), ctypes.py_object(Stop))

    def run_and_read(process: BaseProcess) -> None:
        try:
            run_process(process)
        except Exception as error:
            read(error)
            raise

    interception.replace(undo, sys, "exit", exit_from_handler)
    interception.replace(undo, threading, "excepthook", end_thread)
    interception.replace(undo, BaseProcess, "run", run_and_read)
    undo.callback(lambda: read(getattr(sys, "last_value", None)))


def on_printed_error(undo: contextlib.ExitStack, read: Callable[[BaseException | None], None]) -> None:
    """Show `read` each exception that `logging` or `traceback` formats."""
    initialise = traceback.TracebackException.__init__

    def read_and_initialise(self: Any, exc_type: Any, exc_value: Any, *args: Any, **kwargs: Any) -> None:
        read(exc_value)
        initialise(self, exc_type, exc_value, *args, **kwargs)

    interception.replace(undo, traceback.TracebackException, "__init__", read_and_initialise)


def start(folder: str) -> None:
    journal = Journal(Path(folder))
    try:
        plan, listener = journal.plan(), JournalListener(journal)
    except FileNotFoundError:  # the run is over
        return
    lifeline.follow(journal.folder)
    undo = contextlib.ExitStack()
    atexit.register(undo.close)  # torch cannot release a mode once Python has shut down
    if plan.record_gradients:
        gradients.seed()
        gradients.record(undo, journal)
    if plan.copy_saved:
        gradients.copy_saved_tensors(undo)
        interception.around_steps(undo, listener.before_update, listener.stepped)
    else:
        tracer = Tracer(listener)
        tracer.start()
        undo.callback(tracer.stop)

        def read(error: BaseException | None) -> None:
            # A `trace()` block of the program's own sees its faults first.
            faults = error.faults if isinstance(error, AutogradFault) else [tracer.read_error(error)]
            for fault in filter(None, faults):
                listener.found(fault)

        def read_printed(error: BaseException | None) -> None:
            if fault := tracer.read_error(error):
                journal.append("printed", fault.to_json())

        readers.append(read)
        on_fatal_error(undo, read)
        on_printed_error(undo, read_printed)
    journal.append("started")
