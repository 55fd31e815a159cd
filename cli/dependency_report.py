"""What a user can do about a fault inside an installed package."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from autograd_fix.trace.dependencies import dependencies
from autograd_fix.trace.faults import Fault


def ways_on(faults: Sequence[Fault], *, keeps_going: bool, patch_file: Path | None = None) -> Iterator[str]:
    for each in dependencies(tuple(faults)):
        yield f"A faulty write is inside {each.package or 'an installed package'}, which is never edited."
        if not keeps_going and each.can_keep_going:
            yield "To train today with right gradients and no edit, pass --keep-going."
        if each.models:
            yield "To make the model work out of place, put this in your own code once it is built:"
            yield from (
                "    import autograd_fix",
                *(f"    autograd_fix.out_of_place({name})" for name in each.models),
            )
        if each.patch and patch_file is not None:
            yield f"The patch to send upstream is in {patch_file}."
        elif each.patch:
            yield "The patch to send upstream:"
            yield from each.patch.decode(errors="replace").splitlines()
        elif patch_file is not None:
            yield "No patch for that package could be written."
