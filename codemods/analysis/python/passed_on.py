"""Notes the arguments that a call may return or overwrite. A clone there could change a result."""

from __future__ import annotations

from autograd_fix.analysis.autograd.writes import may_be
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.tape import Write
from autograd_fix.analysis.state.tensors import Storage
from autograd_fix.analysis.state.values import Arguments, Value


def note(m: Machine, at: Located, arguments: Arguments, result: Value, writes: list[Write]) -> None:
    """`writes` are those that the call has made."""
    returned = [data for _, data in m.tensors(result)]
    for key, expression in arguments.nodes.items() if returned or writes else ():
        given = arguments.keywords.get(key) if isinstance(key, str) else arguments.get(key)
        for _, data in m.tensors(given) if given is not None else ():
            found: set[Write | None] = {write for write in writes if write.target.storage is data.storage}
            if any(
                each.produced_by not in found and _may_be(each.storage, data.storage) for each in returned
            ):
                found.add(None)
            for node in (at, expression) if found else ():
                m.sites.passed_on.setdefault((at, node), set()).update(found)


def _may_be(returned: Storage, given: Storage) -> bool:
    """Also if a call that was not followed took the one and gave the other."""
    return any(
        each is given or any(call in given.passed_to for call in each.returned_by)
        for each in may_be(returned)
    )
