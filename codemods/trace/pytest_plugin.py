"""`pytest --autograd-fix`. Pytest loads this in every run, so it imports nothing until asked."""

from __future__ import annotations

import sys
from collections.abc import Generator
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("autograd-fix").addoption(
        "--autograd-fix",
        action="store_true",
        help="fail each test whose backward reads an overwritten tensor, and name the write",
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("--autograd-fix"):
        try:
            config.pluginmanager.register(TracedSuite(), "autograd-fix-suite")
        except ImportError as error:
            raise pytest.UsageError(f"--autograd-fix: {error}") from None


def pytest_exception_interact(call: pytest.CallInfo[Any]) -> None:
    """Under `autograd-fix run`, a write that torch refused has failed a test and not the process."""
    process = sys.modules.get("autograd_fix.trace.process")
    for read in process.readers if process and call.excinfo else ():
        read(call.excinfo and call.excinfo.value)


class TracedSuite:
    """One trace for the whole run, since a fixture or an import may build the layers and the graph."""

    def __init__(self) -> None:
        from autograd_fix.trace.block import Trace

        self._trace = Trace()
        self._tests_by_finding: dict[str, list[str]] = {}

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._trace.__enter__()
        session.config.add_cleanup(lambda: self._trace.__exit__(None, None, None))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        from autograd_fix.trace.block import render

        report = (yield).get_result()
        if report.failed and call.excinfo is not None:
            # On the report, which is what a worker of pytest-xdist sends back.
            report.autograd_fix = [render(finding) for finding in self._trace.read_error(call.excinfo.value)]
        self._trace.forget()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        for text in getattr(report, "autograd_fix", ()):
            self._tests_by_finding.setdefault(text, []).append(report.nodeid)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section("autograd-fix")
        by_write: dict[str, tuple[str, list[str]]] = {}
        for text, tests in self._tests_by_finding.items():
            by_write.setdefault(text.partition("\n")[0], (text, []))[1].extend(tests)
        for text, tests in by_write.values():
            others = f" and {len(tests) - 1} more" if len(tests) > 1 else ""
            terminalreporter.line(f"{text}\n  in {tests[0]}{others}\n")
        if not by_write:
            terminalreporter.line("No fault was traced.")
        for note in self._trace.notes:
            terminalreporter.line(f"note: {note}")
