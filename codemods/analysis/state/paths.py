"""Which of the program's paths are running, and what is known of the decisions on them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import TypeVar

from autograd_fix.analysis import limits
from autograd_fix.analysis.state.guards import ALWAYS, NEVER, Guard, Guards, Unknown
from autograd_fix.analysis.state.values import Value

T = TypeVar("T")


class Paths:
    """Both arms of a branch run in turn, each with only its own paths running."""

    def __init__(self, guards: Guards) -> None:
        self._guards = guards
        self.running: Guard = ALWAYS
        self._assumed: Guard = ALWAYS
        """Where loops and comparisons go as the code suggests. Faults are shown only there."""
        self._as_set: Guard = ALWAYS
        """Where the settings are as the code shows them. Elsewhere a fault is a suspect."""
        self._revived: list[Guard] = []
        """Paths that had left, and that widening let run on. They prove no error."""
        self._deliberate: list[Guard] = []
        self._checked_deliberate: dict[Guard, int] = {}
        """How many of those are known not to cover these paths."""
        self._decisions: dict[object, tuple[Guard, object]] = {}
        self._equalities: dict[Value, list[Guard]] = {}
        self._picks: dict[object, list[Guard]] = {}

    def only(self, guard: Guard) -> _Detour:
        """For a `with` block, after which the paths that run now run again."""
        detour, self.running = _Detour(self, self.running), guard
        return detour

    def run(self, guard: Guard, action: Callable[[], object]) -> Guard:
        """Run an action on these paths, if there are any. Returns those that reach its end."""
        if not guard:
            return NEVER
        before, self.running = self.running, guard
        action()
        left, self.running = self.running, before
        return left

    def visit(self, options: Iterable[tuple[Guard, T]]) -> Iterator[T]:
        """Each item in turn, with its own paths running."""
        before = self.running
        for guard, item in options:
            if guard:
                self.running = guard
                yield item
        self.running = before

    def restrict(self, guard: Guard) -> Guard:
        """Go on only where it holds. Returns the paths that leave."""
        leaving = self._guards.without(self.running, guard)
        self.running = self._guards.both(self.running, guard)
        return leaving

    def stop(self) -> Guard:
        """Returns the paths that were running."""
        return self.restrict(NEVER)

    def rejoin(self, guard: Guard) -> None:
        self.running = self._guards.either(self.running, guard)

    def branch(self, holds: Guard) -> Guard:
        """The running paths on which a guard holds, or some of them if that is too intricate to say."""
        guards, running = self._guards, self.running
        holds = guards.both(holds, running)
        if holds != running and (
            guards.is_intricate(holds, running)
            or guards.is_intricate(guards.without(running, holds), running)
        ):
            return guards.both(guards.decision(Unknown.WIDENED), running)
        return holds

    def resume(self, left: Guard) -> bool:
        """Go on with what is left after a branch or an iteration. Returns whether all paths go on instead."""
        if left == self.running or not self._guards.is_intricate(left, self.running):
            self.running = left
            return False
        self._revived.append(self._guards.without(self.running, left))
        return True

    def decide(self, key: object, about: object = None) -> Guard:
        """The same question gets the same answer. `about` keeps the objects alive whose ids are in `key`."""
        if key not in self._decisions:
            self._decisions[key] = (self._guards.decision(), about)
        return self._decisions[key][0]

    def decide_equality(self, key: object, value: Value, constant: Value) -> Guard:
        """A value equals one constant at most. Only errors need to know."""
        is_new = key not in self._decisions
        is_equal, others = self.decide(key, (value, constant)), self._equalities.setdefault(value, [])
        if is_new and len(others) < limits.EQUALITIES and not self._guards.is_intricate(self._assumed):
            for other in others:
                self._assumed = self._guards.without(self._assumed, self._guards.both(other, is_equal))
            others.append(is_equal)
        return is_equal

    def pick(self, key: object, count: int, kind: Unknown) -> list[Guard]:
        """Guards of which exactly one holds, the same for the same key."""
        if (key, count) not in self._picks:
            self._picks[key, count] = self._guards.one_of(count, kind)
        return self._picks[key, count]

    def assume(self, guard: Guard) -> None:
        """Show faults only where this holds, unless that leaves nowhere or costs too much."""
        assumed = self._guards.both(self._assumed, guard)
        if assumed and not self._guards.is_intricate(assumed, self._assumed):
            self._assumed = assumed

    def assume_equal(self, a: Guard, b: Guard) -> None:
        """Show faults only where both hold or neither does."""
        guards = self._guards
        self.assume(guards.negate(guards.either(guards.without(a, b), guards.without(b, a))))

    def assumed(self, guard: Guard) -> Guard:
        """Those of the paths on which a fault may be shown."""
        guard = self._guards.both(guard, self._assumed)
        for revived in self._revived:
            guard = self._guards.without(guard, revived)
        return guard

    def note_setting(self, holds: Guard) -> None:
        """The code shows that this holds, and its user may change that."""
        self._as_set = self._guards.both(self._as_set, holds) or self._as_set

    def as_set(self, guard: Guard) -> Guard:
        return self._guards.both(self.assumed(guard), self._as_set)

    def is_certain(self, guard: Guard) -> bool:
        """Whether the program has such a path with the settings that it shows, however the guesses fall."""
        return bool(self._guards.regardless_of(self.as_set(guard), int(Unknown.GUESS | Unknown.SETTING)))

    def is_possible(self, guard: Guard) -> bool:
        """The same, for some settings."""
        return bool(self._guards.regardless_of(self.assumed(guard), int(Unknown.GUESS)))

    def mark_deliberate(self, guard: Guard) -> None:
        """On these paths the author asked for in-place work, or tested that there is no gradient."""
        if guard not in self._deliberate:
            self._deliberate.append(guard)

    def join_deliberate(self, parts: list[Guard]) -> None:
        """Each way into the `else` of `if enabled and x.requires_grad` is deliberate, and so all of it is."""
        if self._deliberate and all(self.run(part, self._stop_unless_deliberate) == part for part in parts):
            self.mark_deliberate(reduce(self._guards.either, parts, NEVER))

    def _stop_unless_deliberate(self) -> None:
        if not self.is_deliberate:
            self.stop()

    @property
    def is_deliberate(self) -> bool:
        unchecked = self._deliberate[self._checked_deliberate.get(self.running, 0) :]
        if any(self._guards.implies(self.running, guard) for guard in unchecked):
            return True
        self._checked_deliberate[self.running] = len(self._deliberate)
        return False


class _Detour:
    def __init__(self, paths: Paths, before: Guard) -> None:
        self._paths, self._before = paths, before

    def __enter__(self) -> None:
        return None

    def __exit__(self, *_: object) -> None:
        self._paths.running = self._before
