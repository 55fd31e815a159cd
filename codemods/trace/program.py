"""What `run` starts, and the environment that has each of its Python processes load the tracer."""

from __future__ import annotations

import importlib
import os
import shlex
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from autograd_fix.trace import boot
from autograd_fix.trace.journal import Journal

_LAUNCHERS = ("python", "python3", "torchrun", "accelerate", "deepspeed", "pytest")


@dataclass(frozen=True)
class Program:
    target: str
    """A script; with `is_module` a module's name; with `is_command` anything that a shell would start."""
    arguments: tuple[str, ...] = ()
    is_module: bool = False
    is_command: bool = False

    @property
    def command(self) -> list[str]:
        if self.is_command:
            return [self.target, *self.arguments]
        flags = ["-m"] if self.is_module else ["--"] if self.target.startswith("-") else []
        return [sys.executable, *flags, self.target, *self.arguments]

    @property
    def scripts(self) -> list[Path]:
        """The source files that it names."""
        if not self.is_command:
            return [] if self.is_module else [Path(self.target).resolve()]
        words = (word for word in self.command if word.endswith((".py", ".sh")) and os.path.isfile(word))
        return [Path(word).resolve() for word in words]


def as_command(name: str, arguments: tuple[str, ...]) -> Program | None:
    """None for what Python itself runs, and for what does not exist."""
    if not os.path.isfile(name):
        is_for_python = name.endswith(".py") or os.path.isfile(os.path.join(name, "__main__.py"))
        return None if is_for_python or not shutil.which(name) else Program(name, arguments, is_command=True)
    if name.endswith((".py", ".pyw", ".pyc", ".pyz", ".zip")) or not os.access(name, os.R_OK):
        return None
    with open(name, "rb") as file:
        head = file.readline(256)
    path = os.path.join(os.curdir, name)
    if head.startswith(b"#!") and b"python" not in head:
        interpreter, *options = os.fsdecode(head[2:]).strip().split(maxsplit=1) or ["sh"]
        return Program(interpreter, (*options, path, *arguments), is_command=True)
    if name.endswith((".sh", ".bash")):
        return Program("bash", (path, *arguments), is_command=True)
    return Program(path, arguments, is_command=True) if b"\0" in head and os.access(name, os.X_OK) else None


def traced_environment(program: Program, journal: Journal, environment: Mapping[str, str]) -> dict[str, str]:
    journal.put("sitecustomize.py", Path(boot.__file__).read_bytes())
    homes = (f"{name}={importlib.import_module(name).__file__}" for name in boot.PACKAGES)
    journal.put(boot.HOMES, os.fsencode("\n".join(homes)))
    variables = {**os.environ, **environment}
    variables["PYTHONPATH"] = os.pathsep.join(
        filter(None, [str(journal.folder), variables.get("PYTHONPATH")])
    )
    if program.is_command and sys.platform != "win32":
        variables["PATH"] = os.pathsep.join([str(_stand_ins(journal.folder)), *os.get_exec_path(variables)])
    return variables


def _stand_ins(journal: Path) -> Path:
    """Launcher scripts often set PYTHONPATH anew. These put the journal's folder back, and hand over."""
    folder = journal / f"bin-{os.getpid()}"
    folder.mkdir()
    for name in _LAUNCHERS:
        if real := shutil.which(name):
            (folder / name).write_text(
                f'#!/bin/sh\nexport PYTHONPATH={shlex.quote(str(journal))}"${{PYTHONPATH:+:$PYTHONPATH}}"\n'
                f'exec {shlex.quote(os.path.abspath(real))} "$@"\n'
            )
            (folder / name).chmod(0o700)
    return folder
