"""What `run` starts, and the environment that has each of its Python processes load the tracer."""

from __future__ import annotations

import importlib
import os
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from autograd_fix.trace import boot
from autograd_fix.trace.journal import Journal

_LAUNCHERS = ("python", "python3", "torchrun", "accelerate", "deepspeed", "pytest")
_STAND_INS = "launcher-stand-ins"
_STAND_IN = f"""\
#!/bin/sh
if [ -d "${boot.JOURNAL}" ]; then
    export PYTHONPATH="${boot.JOURNAL}${{PYTHONPATH:+:$PYTHONPATH}}"
fi
name=${{0##*/}}
set -f
IFS=:
for folder in $PATH; do
    case $folder in */{_STAND_INS}/*) continue ;; esac
    program=${{folder:-.}}/$name
    if [ -f "$program" ] && [ -x "$program" ]; then exec "$program" "$@"; fi
done
echo "$name: command not found" >&2
exit 127
"""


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
    def words(self) -> list[str]:
        """As they follow `run` or `cure`."""
        return [*["-m"] * self.is_module, *["--"] * self.is_command, self.target, *self.arguments]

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


def traced_environment(journal: Journal, environment: Mapping[str, str]) -> dict[str, str]:
    journal.put("sitecustomize.py", Path(boot.__file__).read_bytes())
    homes = (f"{name}={importlib.import_module(name).__file__}" for name in boot.PACKAGES)
    journal.put(boot.HOMES, os.fsencode("\n".join(homes)))
    search = os.pathsep.join(filter(None, [str(journal.folder), environment.get("PYTHONPATH")]))
    return {**environment, "PYTHONPATH": search, boot.JOURNAL: str(journal.folder)}


def stand_ins() -> list[str]:
    """Folders for the front of PATH, with a script in the place of each launcher that is installed.

    Shell scripts often set PYTHONPATH anew. A stand-in puts the journal's folder back, and hands over to
    what PATH has at that moment. They are kept in the user's cache, since a job may outlive `run`.
    """
    names = [name for name in _LAUNCHERS if shutil.which(name)]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    folder = cache.absolute() / "autograd-fix" / _STAND_INS / "-".join(names)
    if sys.platform == "win32" or not names:
        return []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            draft = folder / f".{name}.{os.getpid()}"
            draft.write_text(_STAND_IN)
            draft.chmod(0o700)
            draft.replace(folder / name)
    except OSError:  # the summary tells of a program that was not traced
        return []
    return [str(folder)]
