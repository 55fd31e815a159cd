"""Which attributes a call reads before it has set them. Only those can bring an earlier call's graph."""

from __future__ import annotations

from collections.abc import Iterable

from autograd_fix.analysis.state.guards import NEVER, Guard, Guards


class AttributeUses:
    def __init__(self, guards: Guards) -> None:
        self._guards = guards
        self._stored: dict[str, Guard] = {}
        self._read_first: set[str] = set()
        self._is_read_whole = False

    def note_store(self, name: str, path: Guard) -> None:
        self._stored[name] = self._guards.at_most(self._stored.get(name, NEVER), path)

    def note_reads(self, names: Iterable[str], path: Guard) -> None:
        for name in names:
            if name not in self._read_first and not self._guards.implies(path, self._stored.get(name, NEVER)):
                self._read_first.add(name)

    def note_read_of_any(self) -> None:
        """As by a name that is computed."""
        self._is_read_whole = True

    def may_be_carried(self, name: str) -> bool:
        return self._is_read_whole or name in self._read_first or "__dict__" in self._read_first
