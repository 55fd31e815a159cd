"""Enumerations whose members are plain class attributes.

Before Python 3.12 a member of an `enum.Enum` takes four times as long to reach, and the analysis does little
else than compare them.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

__all__ = ["Enum", "IntEnum"]

if TYPE_CHECKING:
    from enum import Enum, IntEnum
else:

    class Enum:
        def __init__(self, name: str) -> None:
            self.name = name

        def __init_subclass__(cls) -> None:
            for name in filter(str.isupper, list(vars(cls))):
                setattr(cls, name, cls(name))

        def __repr__(self) -> str:
            return f"{type(self).__name__}.{self.name}"

    class IntEnum:
        """Its members are the numbers themselves."""
