"""The folder through which traced processes report to `run`.

Each process appends to a file of its own as things happen, so a crash or a kill loses nothing.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from autograd_fix.trace.faults import Fault

Kind = Literal["started", "backward", "fault", "printed", "note", "stopped", "gradients"]


@dataclass(frozen=True)
class Plan:
    """What the traced processes are to do."""

    steps: int | None = None
    keep_going: bool = False
    record_gradients: bool = False
    """Seed the program, and record what each backward computes."""
    copy_saved: bool = False
    """Trace nothing, and make autograd copy what it saves."""


@dataclass
class Record:
    """What all the processes of a run reported."""

    imported_torch: bool = False
    ran_backward: bool = False
    faults: list[Fault] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    stopped_by: set[str] = field(default_factory=set)
    gradients: dict[str, list[Any]] = field(default_factory=dict)
    """For each process, the sketches of each backward's gradients."""


class Journal:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def put(self, name: str, content: bytes) -> None:
        """Write a file whole, since other ranks may be reading it."""
        draft = self.folder / f"{name}.{os.getpid()}"
        draft.write_bytes(content)
        draft.replace(self.folder / name)

    def set_plan(self, plan: Plan) -> None:
        self.put("plan.json", json.dumps(dataclasses.asdict(plan)).encode())

    def plan(self) -> Plan:
        return Plan(**json.loads((self.folder / "plan.json").read_bytes()))

    def append(self, kind: Kind, value: Any = None) -> None:
        path = self.folder / f"{os.getpid()}.jsonl"
        # A process that outlives the run has nobody to report to.
        with contextlib.suppress(FileNotFoundError), path.open("a", encoding="ascii") as file:
            file.write(json.dumps([kind, value]) + "\n")

    def read(self, *, failed: bool) -> Record:
        """An error that the program caught and printed is a fault only if the program then `failed`."""
        record = Record()
        for path in sorted(self.folder.glob("*.jsonl")):
            # What follows the last line feed is empty, or was cut short by a kill.
            for kind, value in map(json.loads, path.read_text("ascii").split("\n")[:-1]):
                if kind == "started":
                    record.imported_torch = True
                elif kind == "backward":
                    record.ran_backward = True
                elif kind == "fault" or (kind == "printed" and failed):
                    record.faults.append(Fault.from_json(value))
                elif kind == "stopped":
                    record.stopped_by.add(value)
                elif kind == "gradients":
                    record.gradients.setdefault(value[0], []).append(value[1])
                elif kind == "note" and value not in record.notes:
                    record.notes.append(value)
        return record
