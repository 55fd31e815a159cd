"""The one counter that all work of a run is charged to."""

from __future__ import annotations

from autograd_fix.analysis import limits


class BudgetExhaustedError(Exception):
    """The run has to stop. What it has proved so far stands."""


class Budget:
    def __init__(self, allowed: int) -> None:
        self.spent = limits.RUN_WORK
        self.left = allowed
        self._floor = -int(limits.OVERDRAFT * allowed)

    @property
    def is_spent(self) -> bool:
        """Whether only the work that cannot be put off should still be done."""
        return self.left < 0

    def spend(self, work: int) -> None:
        self.spent += work
        self.left -= work
        if self.left < self._floor:
            raise BudgetExhaustedError

    def grant(self, work: int) -> None:
        self.left += work
