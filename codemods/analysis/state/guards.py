"""Path conditions, as binary decision diagrams.

A guard says on which paths something holds. Guards keep alternatives apart: a save and a write
clash only if some path has both.
"""

from __future__ import annotations

Guard = int
NEVER: Guard = 0
ALWAYS: Guard = 1
_FINE, _COARSE = 200, 4
_HARD_LIMIT = 8_000


class TooComplexError(Exception):
    """The run has used up its budget."""


class Guards:
    """Equal conditions are the same integer. The newest decision is at the top, so it is cheap to add."""

    def __init__(self) -> None:
        self._nodes: list[tuple[int, Guard, Guard]] = [(0, NEVER, NEVER), (0, ALWAYS, ALWAYS)]
        self._cubes = [0, 1]
        self._interned: dict[tuple[int, Guard, Guard], Guard] = {}
        self._conjunctions: dict[tuple[Guard, Guard], Guard] = {}
        self._negations: dict[Guard, Guard] = {NEVER: ALWAYS, ALWAYS: NEVER}
        self._guesses: set[int] = set()
        self._decisions = 0
        self.allowed_work = 0
        """How many conjunctions may be worked out before only simple guards are kept exact."""

    def is_intricate(self, a: Guard, beside: Guard = NEVER) -> bool:
        """Guards can grow exponentially. One that is getting costly must give way to a vaguer one."""
        cubes = self._cubes[a]
        if cubes <= _COARSE or cubes <= self._cubes[beside]:
            return False
        return cubes > _FINE or len(self._conjunctions) > self.allowed_work

    def decision(self, guess: bool = False) -> Guard:
        """A new unknown. A `guess` stands for our ignorance, and not for a choice the program makes."""
        self._decisions += 1
        if guess:
            self._guesses.add(self._decisions)
        return self._node(self._decisions, NEVER, ALWAYS)

    def one_of(self, count: int, guess: bool = False) -> list[Guard]:
        """Guards of which exactly one holds."""
        picks = [ALWAYS]
        while len(picks) < count:
            decision = self.decision(guess)
            split, whole = picks[: count - len(picks)], picks[count - len(picks) :]
            picks = [
                *whole,
                *(self.both(pick, side) for pick in split for side in (decision, self.negate(decision))),
            ]
        return picks

    def both(self, a: Guard, b: Guard) -> Guard:
        if a > b:
            a, b = b, a
        if a <= ALWAYS or a == b:
            return b if a else NEVER
        known = self._conjunctions.get((a, b))
        if known is None:
            if self._negations.get(a) == b:
                return NEVER
            a_top, a_low, a_high = self._nodes[a]
            b_top, b_low, b_high = self._nodes[b]
            if a_top > b_top:
                b_low = b_high = b
            elif b_top > a_top:
                a_top, a_low, a_high = b_top, a, a
            if len(self._conjunctions) > self.allowed_work + _HARD_LIMIT:
                raise TooComplexError
            known = self._node(a_top, self.both(a_low, b_low), self.both(a_high, b_high))
            self._conjunctions[a, b] = known
        return known

    def negate(self, a: Guard) -> Guard:
        known = self._negations.get(a)
        if known is None:
            top, low, high = self._nodes[a]
            known = self._node(top, self.negate(low), self.negate(high))
            self._negations[a], self._negations[known] = known, a
        return known

    def either(self, a: Guard, b: Guard) -> Guard:
        if not a or a == b:
            return b
        if not b:
            return a
        return self.negate(self.both(self.negate(a), self.negate(b)))

    def at_least(self, a: Guard, b: Guard) -> Guard:
        """`either`, but everywhere once that has become too intricate."""
        union = self.either(a, b)
        return ALWAYS if self.is_intricate(union) else union

    def without(self, a: Guard, b: Guard) -> Guard:
        return self.both(a, self.negate(b))

    def implies(self, a: Guard, b: Guard) -> bool:
        return a == b or not self.without(a, b)

    def is_certain(self, a: Guard) -> bool:
        """Whether some path satisfies `a` however the guesses fall."""
        settled: dict[Guard, Guard] = {NEVER: NEVER, ALWAYS: ALWAYS}

        def settle(guard: Guard) -> Guard:
            if guard not in settled:
                top, low, high = self._nodes[guard]
                low, high = settle(low), settle(high)
                settled[guard] = self.both(low, high) if top in self._guesses else self._node(top, low, high)
            return settled[guard]

        return bool(settle(a) if self._guesses else a)

    def _node(self, top: int, low: Guard, high: Guard) -> Guard:
        if low == high:
            return low
        key = (top, low, high)
        known = self._interned.get(key)
        if known is None:
            known = self._interned[key] = len(self._nodes)
            self._nodes.append(key)
            self._cubes.append(self._cubes[low] + self._cubes[high])
        return known
