"""The tracer inside a program that `run` started: it reports to the journal, and stops the program."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import os
import sys
import threading
import traceback
from collections.abc import Callable
from multiprocessing.process import BaseProcess, current_process
from pathlib import Path
from typing import Any, NoReturn

import torch

from autograd_fix.trace import boot, checkpoints, gradients, interception, lifeline, packages, steps
from autograd_fix.trace.block import AutogradFault, as_error
from autograd_fix.trace.faults import Fault
from autograd_fix.trace.journal import Circumstances, Journal, Kind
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


def process_name() -> str:
    """The same in every run of a program, unlike its id."""
    return " ".join([os.environ.get(boot.START, ""), os.environ.get("RANK", ""), current_process().name])


def _starts_to_repeat(journal: Journal) -> list[str]:
    """A rank cannot run again without the others, which a script may have started one by one."""
    own = os.environ.get(boot.START, "")
    if sys.platform == "win32" or not (
        torch.distributed.is_available() and torch.distributed.is_initialized()
    ):
        return [own]
    running = []
    for name in journal.starts():
        with contextlib.suppress(OSError):
            os.kill(int(name), 0)
            running += [name] if int(name) in journal.traced() else []
    return [own, *running]


class JournalListener:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._plan = journal.plan()
        self._told: set[object] = set()
        self._faults: list[Fault] = []
        self._steps = self._backwards = 0
        self._exit_code: int | None = None

    @property
    def keeps_going(self) -> bool:
        return self._plan.keep_going

    def _is_news(self, what: object) -> bool:
        known = what in self._told
        self._told.add(what)
        return not known

    def stop(self, reason: str, exit_code: int, *, ends_command: bool = True) -> NoReturn:
        """A rerun is killed while it waits here, so that none of its handlers saves or uploads anything."""
        self._journal.append("stopped", reason)
        if ends_command or self._plan.record_gradients:
            self._journal.ask_to_stop(process_name())
        self._exit_code = exit_code
        _end(exit_code)

    def tell(self, kind: Kind, fault: Fault) -> None:
        script = getattr(sys.modules["__main__"], "__file__", None)
        circumstances = Circumstances(
            _starts_to_repeat(self._journal),
            self._backwards + 1,
            script and os.path.realpath(script),
            packages.model_caches(),
        )
        self._journal.append(kind, [fault.to_json(), circumstances, process_name()])

    def found(self, fault: Fault) -> None:
        if self._is_news(fault):
            self._faults.append(fault)
            self.tell("fault", fault)

    def backward_ended(self) -> None:
        self._backwards += 1
        if self._is_news(("backward", os.getpid())):
            self._journal.append("backward", process_name())
        if not self._faults or self._plan.keep_going:
            return
        is_silent = all(fault.is_silent for fault in self._faults)
        if self._journal.is_open:
            # After an error that torch raises too, a script goes on as it would have.
            self.stop("fault", 1, ends_command=is_silent)
        faults, self._faults = self._faults, []
        self._told.difference_update(faults)
        if not is_silent:  # nobody is left to report it, and the tracer has turned torch's own check off
            raise as_error(faults)

    def before_update(self) -> None:
        if self._exit_code is not None:  # a bare `except` caught the stop
            _end(self._exit_code)

    def stepped(self) -> None:
        self._steps += 1
        if self._plan.steps is not None and self._steps >= self._plan.steps and self._journal.is_open:
            self.stop("steps", 0)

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
    """If this raises, torch is left as it was."""
    journal = Journal(Path(folder))
    plan, listener = journal.plan(), JournalListener(journal)
    with contextlib.ExitStack() as undo:
        if plan.record_gradients:
            gradients.seed()
            steps.record(undo, lambda step: journal.append("step", [process_name(), step]))
            gradients.record(
                undo,
                plan.last_fault,
                lambda sketches: journal.append("gradients", [process_name(), sketches]),
                lambda: listener.stop("enough", 0),
            )
        if plan.skip_checkpoints:
            checkpoints.skip(undo)
        if plan.copy_saved:
            gradients.copy_saved_tensors(undo)
            interception.around_steps(undo, listener.before_update, listener.stepped)
        else:
            _trace(undo, listener)
        atexit.register(undo.pop_all().close)  # torch cannot release a mode once Python has shut down
    lifeline.follow(journal.folder)
    journal.append("started")


def _trace(undo: contextlib.ExitStack, listener: JournalListener) -> None:
    tracer = Tracer(listener)
    undo.callback(tracer.stop)
    tracer.start()

    def read(error: BaseException | None) -> None:
        # A `trace()` block of the program's own sees its faults first.
        faults = error.faults if isinstance(error, AutogradFault) else [tracer.read_error(error)]
        for fault in filter(None, faults):
            listener.found(fault)

    def read_printed(error: BaseException | None) -> None:
        if fault := tracer.read_error(error):
            listener.tell("printed", fault)

    readers.append(read)
    on_fatal_error(undo, read)
    on_printed_error(undo, read_printed)
