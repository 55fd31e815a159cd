"""What tracing needs from the user's environment."""

from __future__ import annotations

import importlib.util
import re
import sys

OLDEST_TORCH = (2, 1)


class TorchUnavailable(ImportError):
    pass


def require_torch() -> None:
    """Raise unless this Python has a torch that can be traced. Torch is not imported."""
    if sys.modules.get("torch") is None and importlib.util.find_spec("torch") is None:
        raise TorchUnavailable(
            f"tracing needs torch, and {sys.executable} has none. Install autograd-fix in the "
            "environment that runs your program: activate it, then `python -m pip install autograd-fix`"
        )
    from importlib import metadata

    try:
        version = metadata.version("torch")
    except metadata.PackageNotFoundError:  # a source tree on the path
        return
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_TORCH:
        oldest = ".".join(map(str, OLDEST_TORCH))
        raise TorchUnavailable(f"tracing needs torch {oldest} or later, and {sys.executable} has {version}")
