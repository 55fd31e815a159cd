"""What a def-use pass reports."""

from __future__ import annotations

from dataclasses import dataclass, field

from autograd_fix.analysis.index.source_files import Module
from autograd_fix.analysis.suspect.values import Call, Event, Save
from autograd_fix.findings import Doubt
from autograd_fix.rules import Rule


@dataclass(eq=False)
class Suspicion:
    rule: Rule
    doubt: Doubt
    event: Event
    """The write, the step, or the backward that freed the graph."""
    saves: list[Save]
    backward: Call | None = None
    steps: list[Call] = field(default_factory=list)
    """All that have updated weights which the backward needs."""
    rows_of: Call | None = None
    """The loop whose items are written, which torch refuses if they are the rows of a tensor."""

    def place_in(self, module: Module) -> Call | None:
        """Where it stands when that file is checked: on the write or the step, or else on the backward.

        A helper that makes the step and is called again for the backward is not at fault, so its call
        comes first.
        """
        event, backward = self.event.place, self.backward
        if not self.rule.is_of_training or backward is None:
            return event if event.module is module else None
        first = backward if self.event.frees else event
        call = first.caller if first.caller and first.caller.module is not first.module else None
        is_shared = event.caller != backward.caller and event.module is backward.module
        places = [*([call] if call and is_shared else []), first, backward, event]
        return next((each for each in places if each.module is module), None)
