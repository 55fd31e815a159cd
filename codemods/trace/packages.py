"""Which installed distribution a file belongs to. An editable one's sources belong to none."""

from __future__ import annotations

import functools
import json
import os
import re
import sys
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
            return Package(found.metadata["Name"], found.version, root)
    return None


@functools.cache
def _distributions(folder: Path) -> list[metadata.Distribution]:
    eggs = [path for path in folder.glob("*.egg-info") if not _is_source_tree(folder, path)]
    paths = sorted([*folder.glob("*.dist-info"), *eggs, *folder.glob("EGG-INFO")])
    found = (metadata.Distribution.at(path) for path in paths)
    return [each for each in found if _has_metadata(each) and not _is_editable(each)]


def _is_source_tree(folder: Path, egg_info: Path) -> bool:
    """Building a project leaves an `.egg-info` among its sources. An installed one has its version's name."""
    builds = (place / name for place in (folder, folder.parent) for name in ("setup.py", "pyproject.toml"))
    return "-" not in egg_info.stem and any(path.exists() for path in builds)


def _has_metadata(distribution: metadata.Distribution) -> bool:
    return any(map(distribution.read_text, ("METADATA", "PKG-INFO", "")))


def model_caches() -> list[str]:
    """The folders to which `torch.hub` and Hugging Face's libraries download code."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    torch_home = os.environ.get("TORCH_HOME") or os.path.join(cache, "torch")
    hugging_face = os.environ.get("HF_HOME") or os.path.join(cache, "huggingface")
    folders = [
        getattr(sys.modules.get("torch.hub"), "_hub_dir", None) or os.path.join(torch_home, "hub"),
        os.environ.get("HF_MODULES_CACHE") or os.path.join(hugging_face, "modules"),
    ]
    return [os.path.realpath(os.path.expanduser(folder)) for folder in folders]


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
    return {*recorded, *declared, re.sub(r"[-.]", "_", distribution.metadata["Name"] or "").lower()}
