"""The one counter that all work of a run is charged to."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from autograd_fix.analysis import limits


class BudgetExhaustedError(Exception):
    """The run has to stop. What it has proved so far stands."""


class Budget:
    """A root's own statements and its calls draw on separate shares, so that neither can starve the other."""

    def __init__(self, allowed: int) -> None:
        self.spent = limits.RUN_WORK
        self.left = limits.OWN_BUDGET
        """Of the share that is being drawn on."""
        self._allowed, self._floor = allowed, -limits.OVERDRAFT
        self._other, self._is_in_call = allowed, False

    @property
    def is_spent(self) -> bool:
        """Whether only the work that cannot be put off should still be done."""
        return self.left < 0

    @property
    def covers_calls(self) -> bool:
        return (self.left if self._is_in_call else self._other) >= 0

    def spend(self, work: int) -> None:
        self.spent += work
        self.left -= work
        if self.left < self._floor:
            raise BudgetExhaustedError

    def grant(self, work: int) -> None:
        self.left += work

    def renew_calls(self) -> None:
        """What sets a training up must not use up the share of the training itself."""
        if not self._is_in_call:
            self._other = self._allowed

    @contextmanager
    def with_no_overdraft(self, allowed: int) -> Iterator[None]:
        """For a part of the root that is of use only if all its calls are followed."""
        self._other, self._floor = allowed, 0
        try:
            yield
        finally:
            self._floor = -limits.OVERDRAFT

    def draw_for_call(self, is_in_call: bool) -> bool:
        """Returns what to pass to go back."""
        before = self._is_in_call
        if before != is_in_call:
            self._is_in_call, self.left, self._other = is_in_call, self._other, self.left
        return before
