"""What tracing needs from the user's environment."""

from __future__ import annotations

import importlib.util
import sys

from autograd_fix.trace import boot


class TorchUnavailable(ImportError):
    pass


def require_torch() -> None:
    """Raise unless this Python has torch, which is not imported."""
    if sys.modules.get("torch") is None and importlib.util.find_spec("torch") is None:
        raise TorchUnavailable(
            f"tracing needs torch, and {sys.executable} has none. Install autograd-fix in the "
            "environment that runs your program: activate it, then `python -m pip install autograd-fix`"
        )


def require_traceable_torch() -> None:
    require_torch()
    import torch

    if reason := boot.obstacle(sys.version_info[:2], torch.__version__):
        raise TorchUnavailable(reason)
