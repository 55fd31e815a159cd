"""Which installed distribution a file belongs to. An editable one's sources belong to none."""

from __future__ import annotations

import functools
import json
import re
from importlib import metadata
from pathlib import Path
from typing import NamedTuple


class Package(NamedTuple):
    name: str
    version: str
    root: Path
    """The folder that it was installed into."""

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


def package_of(path: Path) -> Package | None:
    for root in path.parents:
        parts = path.relative_to(root).parts
        owners = [each for each in _distributions(root) if parts[0].removesuffix(".py") in _top_names(each)]
        # Several may share a namespace package.
        listed = (each for each in owners if len(owners) == 1 or "/".join(parts) in _record(each))
        if found := next(listed, None):
            return Package(found.name, found.version, root)
    return None


@functools.cache
def _distributions(folder: Path) -> list[metadata.Distribution]:
    found = (metadata.Distribution.at(path) for path in sorted(folder.glob("*.dist-info")))
    return [each for each in found if each.read_text("METADATA") and not _is_editable(each)]


def _is_editable(distribution: metadata.Distribution) -> bool:
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    return bool(origin.get("dir_info", {}).get("editable"))


def _record(distribution: metadata.Distribution) -> str:
    return distribution.read_text("RECORD") or ""


@functools.cache
def _top_names(distribution: metadata.Distribution) -> set[str]:
    """Some installers leave no record of the files."""
    recorded = re.findall(r'^"?([^/,"]+?)(?:\.py)?[/,"]', _record(distribution), re.MULTILINE)
    declared = (distribution.read_text("top_level.txt") or "").split()
    return {*recorded, *declared, re.sub(r"[-.]", "_", distribution.name or "").lower()}
