"""What the analysis knows of each library, and of each part of torch. A file registers itself on import."""

import importlib
import pkgutil


def load() -> None:
    for found in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{found.name}")
