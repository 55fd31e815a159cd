"""Runs a program's `main()` on real torch, and compares what two programs returned."""

from __future__ import annotations

import contextlib
import functools
import importlib
import runpy
import sys
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy
import torch

from .cases import Files, lay_out


@dataclass(frozen=True)
class Outcome:
    returned: object = None
    error: str | None = None

    def differs_from(self, expected: Outcome) -> str | None:
        """How, if at all. Values, shapes, dtypes and `requires_grad` count."""
        if self.error or expected.error:
            return f"it raises {self.error}" if self.error else f"the reference raises {expected.error}"
        return next(_differences(expected.returned, self.returned, "main()"), None)


def run(files: Files, *, copying_saves: bool = False) -> Outcome:
    """With `copying_saves`, autograd copies each tensor that it saves, so that no write can reach it."""
    return _run(tuple(files.items()), copying_saves)


@functools.lru_cache(maxsize=4096)
def _run(files: tuple[tuple[str, str], ...], copying_saves: bool) -> Outcome:
    copying = torch.autograd.graph.saved_tensors_hooks(lambda saved: saved.detach().clone(), lambda t: t)
    with tempfile.TemporaryDirectory() as name, isolated(lay_out(dict(files), Path(name))):
        try:
            with copying if copying_saves else contextlib.nullcontext():
                return Outcome(runpy.run_path(str(Path(name, "main.py")))["main"]())
        except Exception as error:
            return Outcome(error=f"{type(error).__name__}: {error}".splitlines()[0])


@contextlib.contextmanager
def isolated(folder: Path) -> Iterator[None]:
    """A seeded start, and nothing left behind for the next program, which may use the same module names."""
    own = {path.stem for path in folder.iterdir()}
    loaded, search_path = set(sys.modules), sys.path[:]
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    torch.default_generator.manual_seed(0)
    try:
        with warnings.catch_warnings(), torch.enable_grad():
            warnings.simplefilter("ignore")
            yield
    finally:
        sys.path[:] = search_path
        for name in sys.modules.keys() - loaded:
            if name.partition(".")[0] in own:
                del sys.modules[name]
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()


def _differences(old: object, new: object, where: str) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        yield from _differences(list(old.items()), list(new.items()), where)
    elif isinstance(old, list | tuple) and isinstance(new, list | tuple) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _differences(*pair, f"{where}[{index}]")
    elif not _is_same(old, new):
        yield f"{where} is {new!r}, not {old!r}"


def _is_same(old: object, new: object) -> bool:
    if isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor):
        if (old.dtype, old.shape, old.requires_grad) != (new.dtype, new.shape, new.requires_grad):
            return False
        return torch.allclose(new.detach().cdouble(), old.detach().cdouble(), 1e-5, 1e-6, equal_nan=True)
    if type(old) is not type(new) or isinstance(old, list | tuple):
        return False
    if isinstance(old, numpy.ndarray | float):
        old, new = numpy.asarray(old), numpy.asarray(new)
        return (old.dtype, old.shape) == (new.dtype, new.shape) and numpy.allclose(new, old, 1e-5, 1e-6, True)
    return old == new
