"""What the tracer proved, as plain data, and the findings that tell it."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autograd_fix.findings import Finding, Holder, Place, Related, Span, TracedFault, TracedTraining
from autograd_fix.rules import Rule, with_code
from autograd_fix.trace.frames import cell_number, span_of
from autograd_fix.trace.packages import package_of

MAX_SAVES_SHOWN = 3
_UNTRUSTED = "the program went on after a fault, so its gradients and weights cannot be trusted"
_REFUSED = "the program could not get past an error that torch raises on the spot"
_PROTECTED = "each backward got a copy of what was overwritten, so the gradients are right"


@dataclass(frozen=True)
class Fault:
    rule: Rule
    write: Place
    """Where the finding stands: the backward, for a fault with no write."""
    message: str
    save: Place | None = None
    saved_by: str | None = None
    saved_output: bool = False
    layer: Place | None = None
    library: Place | None = None
    backward: Place | None = None
    earlier_backward: Place | None = None
    saver: str | None = None
    """`saved_by` as the user wrote it."""
    library_save: Place | None = None
    library_layer: Place | None = None
    """Like `library`, these are the lines inside an installed package."""
    is_protected: bool = False
    """Whether the backward got the values that were saved, so that its gradients are right."""
    is_silent: bool = False
    """Whether torch raises no error for it."""
    is_recomputed: bool = False
    """Whether a checkpointed function read the tensor from outside, and read it again for the backward."""
    is_layer_state: bool = False
    """Whether one of torch's layers wrote its own buffer, which no edit of the call can keep apart."""
    training: TracedTraining | None = None
    model: str | None = None
    """For a write inside an installed model, the user's name for that."""
    hook: Place | None = None
    """Where the backward hook was registered that made the tensor a view."""

    @property
    def traced(self) -> TracedFault:
        return TracedFault(self.rule, self.write, self.save, self.saved_output, self.layer, self.training)

    @property
    def in_library(self) -> TracedFault:
        """The same at the innermost lines, as the package's own authors would see it."""
        write, save, layer = (
            self.library or self.write,
            self.library_save or self.save,
            self.library_layer or self.layer,
        )
        return TracedFault(self.rule, write, save, self.saved_output, layer)

    def to_json(self) -> dict[str, Any]:
        record = dataclasses.asdict(self) | {"rule": self.rule.code}
        plain: dict[str, Any] = json.loads(json.dumps(record, default=str))
        return plain

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Fault:
        places = {
            name: _place(value)
            for name, value in record.items()
            if isinstance(value, dict) and "path" in value
        }
        fields: dict[str, Any] = {**record, **places, "rule": with_code(record["rule"])}
        if seen := record["training"]:
            calls = (tuple(map(_place, seen[name])) for name in ("cause", "backward", "forward"))
            holders = tuple(Holder(**each) for each in seen["holders"])
            fields["training"] = TracedTraining(
                next(calls), next(calls), next(calls), seen["is_freed"], holders
            )
        return cls(**fields)


def _place(record: dict[str, Any]) -> Place:
    return Place(Path(record["path"]), record["line"], record["span"] and Span(**record["span"]))


def by_write(faults: Iterable[Fault]) -> list[list[Fault]]:
    """One group for each write, however many saves it spoiled and processes ran it."""
    groups: dict[object, list[Fault]] = {}
    for fault in dict.fromkeys(faults):
        groups.setdefault((fault.write, fault.layer, fault.library), []).append(fault)
    return sorted(groups.values(), key=lambda group: (group[0].write.path, span_of(group[0].write)))


def to_finding(group: list[Fault]) -> Finding:
    first = group[0]
    package = first.library and package_of(first.library.path)
    evidence = [
        (first.library_layer or first.layer, "the layer was built here, with its `inplace` flag on"),
        (first.library_layer and first.layer, "this call built the layer"),
        (first.library, f"the write itself is here, in {package or 'an installed package'}"),
    ]
    saves = {(fault.save, fault.saver, fault.saved_output): None for fault in group if fault.save}
    for save, op, is_output in list(saves)[:MAX_SAVES_SHOWN]:
        what = "its result" if is_output else "the weights" if first.rule.is_of_training else "the tensor"
        evidence.append((save, f"`{op}` saved {what} here"))
    evidence.append((first.hook, "the backward hook was registered here"))
    evidence.append((first.earlier_backward, "an earlier backward ran here"))
    evidence.append((first.backward, "this backward needs the old values"))
    labels = (Related(at.path, at.line, text, cell_number(at.path)) for at, text in evidence if at)
    related = tuple(dict.fromkeys(labels))
    path = first.write.path
    return Finding(
        path,
        span_of(first.write),
        first.rule,
        "error",
        first.message,
        related=related,
        cell=cell_number(path),
        saved_by=first.saved_by,
    )


def to_findings(faults: Iterable[Fault]) -> list[Finding]:
    return [to_finding(group) for group in by_write(faults)]


def state_of_gradients(faults: Iterable[Fault]) -> str:
    """Of a program that was to go on after these."""
    faults = list(faults)
    passed = [fault for fault in faults if fault.backward]
    if not all(fault.is_protected for fault in passed):
        return _UNTRUSTED
    if len(passed) == len(faults):
        return _PROTECTED
    return _REFUSED + ("; until then the gradients were right" if passed else "")
