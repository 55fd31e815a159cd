"""Path conditions, as binary decision diagrams.

A guard says on which paths something holds. Guards keep alternatives apart: a save and a write
clash only if some path has both.
"""

from __future__ import annotations

from enum import IntFlag

from autograd_fix.analysis import limits
from autograd_fix.analysis.state.budget import Budget

Guard = int
"""Equal conditions are the same integer, and a negation differs in the lowest bit."""
NEVER: Guard = 0
ALWAYS: Guard = 1


class Unknown(IntFlag):
    """What a decision stands for."""

    CHOICE = 0
    """The program's own: it may go either way."""
    GUESS = 1
    """Our ignorance. A fault must hold whichever way it falls."""
    SETTING = 2
    """A setting that picks from a table. A fault that holds for some picks only is a suspect."""
    WIDENED = 4
    """The program's choice, whose ties to its other choices are forgotten."""


_BATCH = 32
_WIDENED = int(Unknown.WIDENED)


class Guards:
    """The newest decision is at the top of a diagram, so it is cheap to add."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._nodes: list[tuple[int, Guard, Guard]] = [(0, NEVER, NEVER), (0, ALWAYS, ALWAYS)]
        self._cubes = [0, 1]
        self._kinds = {0: 0}
        """For a guard and its negation, the kinds of decision that they depend on. Few are ever asked."""
        self._decisions = [0]
        self._interned: dict[tuple[int, Guard, Guard], Guard] = {}
        self._conjunctions: dict[int, Guard] = {}
        """By `b * b + a` for `a < b`, which is a small number and spreads well in a hash table."""
        self._meeting: set[int] = set()
        self._settled: dict[tuple[Guard, int], Guard] = {}

    def is_intricate(self, a: Guard, beside: Guard = NEVER) -> bool:
        """Whether it has become so costly that it must be widened."""
        cubes = self._cubes[a]
        if cubes <= limits.COARSE_CUBES or cubes <= self._cubes[beside]:
            return False
        return cubes > limits.EXACT_CUBES or self._budget.is_spent

    def decision(self, kind: Unknown = Unknown.CHOICE) -> Guard:
        self._decisions.append(int(kind))
        return self._node(len(self._decisions) - 1, NEVER, ALWAYS)

    def one_of(self, count: int, kind: Unknown = Unknown.CHOICE) -> list[Guard]:
        """Guards of which exactly one holds."""
        picks = [ALWAYS]
        while len(picks) < count:
            decision = self.decision(kind)
            split, whole = picks[: count - len(picks)], picks[count - len(picks) :]
            picks = [*whole, *(self.both(pick, side) for pick in split for side in (decision, decision ^ 1))]
        return picks

    def both(self, a: Guard, b: Guard) -> Guard:
        if a > b:
            a, b = b, a
        if a <= ALWAYS or a == b:
            return b if a else NEVER
        if a ^ b == 1:
            return NEVER
        key, conjunctions = b * b + a, self._conjunctions
        known = conjunctions.get(key)
        if known is None:
            top, a_low, a_high = self._nodes[a]
            b_top, b_low, b_high = self._nodes[b]
            if top > b_top:
                b_low = b_high = b
            elif b_top > top:
                top, a_low, a_high = b_top, a, a
            # Most nodes have a constant, 0 or 1, on one side. Then the product is the conjunction.
            low = a_low * b_low if a_low <= ALWAYS or b_low <= ALWAYS else self.both(a_low, b_low)
            high = a_high * b_high if a_high <= ALWAYS or b_high <= ALWAYS else self.both(a_high, b_high)
            if low == high:
                known = low
            elif low == a_low and high == a_high:
                known = a
            elif low == b_low and high == b_high:
                known = b
            else:
                known = self._node(top, low, high)
            conjunctions[key] = known
            if not len(conjunctions) % _BATCH:
                self._budget.spend(_BATCH * limits.CONDITION_WORK)
        return known

    def meet(self, a: Guard, b: Guard) -> bool:
        """Whether some path has both. It stops at the first such path, and builds nothing."""
        if a > b:
            a, b = b, a
        if a <= ALWAYS or a == b:
            return a != NEVER
        if a ^ b == 1:
            return False
        key = b * b + a
        known = self._conjunctions.get(key)
        if known is not None:
            return known != NEVER
        if key in self._meeting:
            return True
        top, a_low, a_high = self._nodes[a]
        b_top, b_low, b_high = self._nodes[b]
        if top > b_top:
            b_low = b_high = b
        elif b_top > top:
            a_low = a_high = a
        if (a_high and b_high and self.meet(a_high, b_high)) or (a_low and b_low and self.meet(a_low, b_low)):
            self._meeting.add(key)
            return True
        self._conjunctions[key] = NEVER
        if not len(self._conjunctions) % _BATCH:
            self._budget.spend(_BATCH * limits.CONDITION_WORK)
        return False

    def negate(self, a: Guard) -> Guard:
        return a ^ 1

    def either(self, a: Guard, b: Guard) -> Guard:
        return self.both(a ^ 1, b ^ 1) ^ 1

    def at_least(self, a: Guard, b: Guard) -> Guard:
        """`either` for what rules a fix out: everywhere, once that has become too intricate."""
        union = self.either(a, b)
        return ALWAYS if self.is_intricate(union) else union

    def at_most(self, a: Guard, b: Guard) -> Guard:
        """`either` for what proves an error: only `a`, once that has become too intricate."""
        union = self.either(a, b)
        return a if a and self.is_intricate(union, a) else union

    def without(self, a: Guard, b: Guard) -> Guard:
        return self.both(a, b ^ 1)

    def implies(self, a: Guard, b: Guard) -> bool:
        return a == b or b == ALWAYS or not self.meet(a, b ^ 1)

    def jointly(self, a: Guard, b: Guard) -> Guard:
        """`both` for what proves an error.

        Widened conditions are known to meet only if one implies the other.
        """
        meeting = self.both(a, b)
        is_widened = meeting not in (NEVER, a, b) and self._kinds_in(a) & self._kinds_in(b) & _WIDENED
        return NEVER if is_widened else meeting

    def forget(self) -> None:
        """The run is over. Its guards outlive it only as numbers, and these tables are most of its memory."""
        vars(self).clear()

    def regardless_of(self, a: Guard, kinds: int) -> Guard:
        """The paths that satisfy `a` however the decisions of these kinds fall."""
        if not self._kinds_in(a) & kinds:
            return a
        if (a, kinds) not in self._settled:
            self._budget.spend(limits.CONDITION_WORK)
            top, low, high = self._nodes[a]
            low, high = self.regardless_of(low, kinds), self.regardless_of(high, kinds)
            is_moot = low == high or self._decisions[top] & kinds
            self._settled[a, kinds] = self.both(low, high) if is_moot else self._node(top, low, high)
        return self._settled[a, kinds]

    def _kinds_in(self, a: Guard) -> int:
        known = self._kinds.get(a >> 1)
        if known is None:
            top, low, high = self._nodes[a]
            known = self._kinds[a >> 1] = self._decisions[top] | self._kinds_in(low) | self._kinds_in(high)
        return known

    def _node(self, top: int, low: Guard, high: Guard) -> Guard:
        if is_negated := low & 1:
            low, high = low ^ 1, high ^ 1
        plain, nodes = (top, low, high), self._nodes
        known = self._interned.get(plain)
        if known is None:
            known, cubes = len(nodes), self._cubes
            self._interned[plain] = known
            nodes.append(plain)
            cubes.append(cubes[low] + cubes[high])
            low, high = low ^ 1, high ^ 1
            nodes.append((top, low, high))
            cubes.append(cubes[low] + cubes[high])
        return known + 1 if is_negated else known
