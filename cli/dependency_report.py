"""What a user can do about a fault inside an installed package."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from autograd_fix.trace.dependencies import dependencies
from autograd_fix.trace.faults import Fault


def ways_on(faults: Sequence[Fault], *, keeps_going: bool) -> Iterator[str]:
    for each in dependencies(faults):
        yield f"A faulty write is inside {each.package or 'an installed package'}, which is never edited."
        if not keeps_going and each.can_keep_going:
            yield "To train today with right gradients and no edit, pass --keep-going."
        if each.switches:
            yield "To turn the layer's flag off, put this line in your own code once the model is built:"
            yield "    " + "".join(f"{layer}.inplace = " for layer in each.switches) + "False"
        if each.patch:
            yield "The patch to send upstream:"
            yield from each.patch.decode(errors="replace").splitlines()
