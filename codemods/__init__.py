"""Find and fix the in-place writes that break PyTorch's backward pass."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from autograd_fix.api import FixResult, check_source, fix_source
    from autograd_fix.findings import Finding
    from autograd_fix.live import InPlaceWarning, out_of_place
    from autograd_fix.options import Options
    from autograd_fix.source.errors import SourceError

__version__ = "0.3.0"
__all__ = [
    "Finding",
    "FixResult",
    "InPlaceWarning",
    "Options",
    "SourceError",
    "check_source",
    "fix_source",
    "out_of_place",
]

_HOMES = {
    "Finding": "findings",
    "FixResult": "api",
    "InPlaceWarning": "live",
    "Options": "options",
    "SourceError": "source.errors",
    "check_source": "api",
    "fix_source": "api",
    "out_of_place": "live",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command starts fast."""
    if name == "trace":
        return importlib.import_module(f"{__name__}.trace")
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext autograd_fix` answers a cell's crash, and adds the cell magic `%%autograd_fix`."""
    importlib.import_module(f"{__name__}.cli.notebook_extension").load(shell)
