"""The command line. Each command is imported only when it is asked for."""

from __future__ import annotations

import gc
import importlib
import os
import sys

PROGRAM = "autograd-fix"
COMMANDS = ("cure", "run", "explain", "server")
_NEW_OBJECTS_PER_COLLECTION = 2_000_000
"""At Python's default of 700, the collector visits the syntax trees so often that it triples a parse."""


def main() -> None:
    from autograd_fix.cli import console

    words = sys.argv[1:]
    command, name = "check", PROGRAM
    if words and words[0] in COMMANDS:
        command = words.pop(0)
        name = f"{PROGRAM} {command}"
    elif words[:1] == ["check"] and not os.path.exists("check"):
        del words[0]  # as ruff is called
    gc.set_threshold(_NEW_OBJECTS_PER_COLLECTION)
    sys.argv[1:] = words  # Typer expands globs on Windows only in arguments that it reads itself
    try:
        importlib.import_module(f"{__name__}.{command}").app(prog_name=name)
    except console.UsageError as error:
        console.complain(str(error))
        sys.exit(console.EXIT_TROUBLE)
    except KeyboardInterrupt:
        sys.exit(console.EXIT_INTERRUPTED)
    finally:
        gc.freeze()  # or the interpreter goes through every tree once more as it exits
