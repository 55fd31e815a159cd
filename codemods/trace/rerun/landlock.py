"""Have Linux refuse every write outside a folder, by a process and by all that it starts.

Landlock needs no privileges, and is in Linux 5.13 and later. See landlock(7).
"""

from __future__ import annotations

import ctypes
import os
import struct
import sys
from collections.abc import Callable
from pathlib import Path

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION, _PATH_BENEATH, _PR_SET_NO_NEW_PRIVS = 1, 1, 38
_WRITE_FILE, _REMOVE_AND_MAKE, _REFER, _TRUNCATE = 1 << 1, 0x1FF0, 1 << 13, 1 << 14


def version() -> int:
    """0 where the system has no Landlock."""
    if sys.platform != "linux":
        return 0
    return max(0, int(ctypes.CDLL(None).syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), _ASK_VERSION)))


def confine_to(scratch: Path) -> Callable[[], None]:
    """What a new process runs before its program starts. Devices and shared memory stay writable."""
    library, known = ctypes.CDLL(None, use_errno=True), version()
    writes = _WRITE_FILE | (_TRUNCATE if known >= 3 else 0)
    changes = writes | _REMOVE_AND_MAKE | (_REFER if known >= 2 else 0)
    allowed = {str(scratch): changes, "/dev/shm": changes, "/dev": writes, "/proc": writes}

    def checked(result: int) -> int:
        if result < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return result

    def confine() -> None:
        ruleset = checked(library.syscall(_CREATE_RULESET, struct.pack("=Q", changes), ctypes.c_size_t(8), 0))
        for folder in filter(os.path.isdir, allowed):
            rule = struct.pack("=Qi", allowed[folder], os.open(folder, os.O_RDONLY))
            checked(library.syscall(_ADD_RULE, ruleset, _PATH_BENEATH, rule, 0))
        checked(library.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))))
        checked(library.syscall(_RESTRICT_SELF, ruleset, 0))

    return confine
