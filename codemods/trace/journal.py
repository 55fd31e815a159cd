"""The folder through which traced processes report to `run`.

Each process appends to a file of its own as things happen, so a crash or a kill loses nothing.
"""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import json
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from autograd_fix.trace.faults import Fault

Kind = Literal["started", "backward", "fault", "printed", "note", "stopped", "gradients", "step"]
_MAY_STOP = "may-stop"
_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Plan:
    """What the traced processes are to do."""

    steps: int | None = None
    keep_going: bool = False
    record_gradients: bool = False
    """This is a rerun: seed the program, record what it computes, and stop a little after `last_fault`."""
    last_fault: int = 0
    """The number of the backward by which the user's own run had met its faults."""
    copy_saved: bool = False
    """Trace nothing, and make autograd copy what it saves."""
    skip_checkpoints: bool = False
    """Keep activations, since a checkpoint's second forward would read what has been overwritten."""


class Start(NamedTuple):
    """How an outermost Python process was started."""

    name: str
    command: list[str]
    folder: str
    environment: dict[str, str]
    input_file: str | None
    input_position: int


class Circumstances(NamedTuple):
    """What a process knows when it meets a fault."""

    starts: list[str]
    """The outermost process above it, and those of the other ranks if a script started each by itself."""
    backward: int
    script: str | None
    caches: list[str]
    """The folders that hold code which a model hub has downloaded."""


@dataclass
class Record:
    """What all the processes of a run reported."""

    imported_torch: bool = False
    faults: list[Fault] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    stopped_by: set[str] = field(default_factory=set)
    gradients: dict[str, list[Any]] = field(default_factory=dict)
    """For each process, the sketches of each backward's gradients."""
    steps: dict[str, list[Any]] = field(default_factory=dict)
    ran_backward: bool = False
    trainers: set[str] = field(default_factory=set)
    """The processes under `faulty_starts` that ran a backward or met a fault."""
    faulty_starts: list[Start] = field(default_factory=list)
    circumstances: list[Circumstances] = field(default_factory=list)
    untraced: list[str] = field(default_factory=list)
    """Why some processes could not be traced."""
    crash: str = ""
    """The traceback of the first process that had imported torch and ended in an exception."""

    @property
    def last_fault(self) -> int:
        return max((each.backward for each in self.circumstances), default=0)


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

    @property
    def is_open(self) -> bool:
        """False once `run` has ended, for a process that lives on in the background."""
        return (self.folder / "plan.json").exists()

    def append(self, kind: Kind, value: Any = None) -> None:
        path = self.folder / f"{os.getpid()}.jsonl"
        with contextlib.suppress(FileNotFoundError), path.open("a", encoding="ascii") as file:
            file.write(json.dumps([kind, value]) + "\n")

    def ask_to_stop(self, process: str) -> None:
        """Wait until `run` has seen to it that nothing goes on after this process, or has killed it."""
        with contextlib.suppress(FileNotFoundError):
            self.put(f"{os.getpid()}.stopping", process.encode())
        while self.is_open and not (self.folder / _MAY_STOP).exists():
            time.sleep(_POLL_SECONDS)

    def let_stop(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.put(_MAY_STOP, b"")

    def stopped(self) -> dict[int, str]:
        """The ids and the names of the processes that have asked to stop."""
        return {int(path.stem): path.read_text() for path in self.folder.glob("*.stopping")}

    def traced(self) -> set[int]:
        return {int(path.stem) for path in self.folder.glob("*.jsonl")}

    def starts(self) -> list[str]:
        return [path.stem for path in self.folder.glob("*.start")]

    def read(self, *, failed: bool) -> Record:
        """An error that the program caught and printed is a fault only if the program then `failed`."""
        record = Record()
        for kind, value in self._entries():
            if kind == "started":
                record.imported_torch = True
            elif kind == "backward":
                record.ran_backward = True
                record.trainers.add(value)
            elif kind == "fault" or (kind == "printed" and failed):
                fault, circumstances, process = value
                record.faults.append(Fault.from_json(fault))
                record.circumstances.append(Circumstances(*circumstances))
                record.trainers.add(process)
            elif kind == "stopped":
                record.stopped_by.add(value)
            elif kind == "gradients":
                record.gradients.setdefault(value[0], []).append(value[1])
            elif kind == "step":
                record.steps.setdefault(value[0], []).append(value[1])
            elif kind == "note" and value not in record.notes:
                record.notes.append(value)
        faulty = {name for each in record.circumstances for name in each.starts}
        record.faulty_starts = [Start(name, *value) for name, value in self._notes("start") if name in faulty]
        record.trainers = {each for each in record.trainers if each.split(" ")[0] in faulty}
        record.untraced = list(dict.fromkeys(value for _, value in self._notes("untraced")))
        record.crash = next((value for _, value in self._notes("crash")), "")
        return record

    def _entries(self) -> Iterator[Any]:
        for path in sorted(self.folder.glob("*.jsonl")):
            # What follows the last line feed is empty, or was cut short by a kill.
            yield from map(json.loads, path.read_text("ascii").split("\n")[:-1])

    def _notes(self, kind: str) -> Iterator[tuple[str, Any]]:
        """What `boot` has written, oldest first."""
        for path in sorted(self.folder.glob(f"*.{kind}"), key=os.path.getmtime):
            with contextlib.suppress(SyntaxError):  # cut short by a kill
                yield path.stem, ast.literal_eval(path.read_text("ascii"))
