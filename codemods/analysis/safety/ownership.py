"""The proof that nothing else holds a tensor when it is written.

The runs show where the tensor came from and who read it afterwards. The project's other code must not be
able to come between, and its callers must all be in sight.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from autograd_fix.analysis.autograd.writes import SHOWN_BY_CALLERS
from autograd_fix.analysis.driver.outcome import PROMISED
from autograd_fix.analysis.index import intent, syntax
from autograd_fix.analysis.safety.interference import Interference
from autograd_fix.analysis.state.frames import Spot
from autograd_fix.analysis.state.tape import How, Site, Write
from autograd_fix.analysis.state.tensors import Kind

READ_ELSEWHERE = "another reference reads the tensor after the write"
STATE = "the tensor outlives the call"
TAPPED = "other code may hook, replace or walk the layers that it passes through"


class Obstacle(NamedTuple):
    reason: str
    place: str = ""
    """Where it shows, as text."""


def in_runs(site: Site, writes: Iterable[Write], shown_by_callers: Iterable[Write]) -> Obstacle | None:
    """`shown_by_callers` are those of a run alone, if its callers have been run as well."""
    superseded = set(shown_by_callers)
    for write in writes:
        if write.kind is Kind.NUMBER:
            continue
        if write.on_state:
            return Obstacle(STATE)
        if write.reaches_caller and site.how is not How.FLAG and intent.is_documented(site.module, site.node):
            return Obstacle(PROMISED)
        reason = None if write in superseded and write.obstacle in SHOWN_BY_CALLERS else write.obstacle
        if reason is not None or write.observer is not None:
            return Obstacle(reason or READ_ELSEWHERE, _place(write.observer, site))
    return None


def in_project(
    interference: Interference, site: Site, writes: list[Write], containers: Iterable[str]
) -> Obstacle | None:
    """`containers` are the attributes that hold the site's layer, if the site is a flag."""
    path = site.module.path
    names = {name for write in writes for name in write.passed_through}
    is_at_a_layer = site.how is How.FLAG or any(write.met_a_layer for write in writes)
    if site.how is How.FLAG:
        calls = (spot.node for write in writes for spot in write.spot.chain())
        names |= {*containers, *map(syntax.last_name, calls)}
    if is_at_a_layer:
        names |= {each.name for each in site.module.unit_at(site.node.lineno).classes}
    found = interference.on_names(path, sorted(filter(None, names)))
    if is_at_a_layer:
        found = found or interference.on_any_layer(path)
        found = found or interference.on_containers(path, sorted(filter(None, containers)))
    return Obstacle(TAPPED, found) if found else None


def _place(spot: Spot | None, site: Site) -> str:
    if spot is None or spot.node is site.node:
        return ""
    cell, line = spot.module.document.locate(spot.node.lineno)
    file = "" if spot.module is site.module else f"{spot.module.path.name}, "
    return f"{file}line {line}" if cell is None else f"{file}cell {cell}, line {line}"
