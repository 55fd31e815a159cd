"""Write the data files of `autograd_fix.facts`: `python -m tools.torch_probe [FOLDER]`."""

from __future__ import annotations

import argparse
import dataclasses
import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from tools.torch_probe import distributions, layers, ops

_FACTS = Path(__file__).resolve().parents[2] / "codemods" / "facts"


def _plain(value: Any) -> Any:
    """JSON's types, without the fields that have their default."""
    if dataclasses.is_dataclass(value):
        fields = {
            f.name: item for f in dataclasses.fields(value) if (item := getattr(value, f.name)) != f.default
        }
        return {
            name: " ".join(item) if name.endswith("params") else _plain(item)
            for name, item in fields.items()
            if item is not None
        }
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, frozenset):
        return sorted(value)
    return [_plain(item) for item in value] if isinstance(value, tuple) else value


def _write(path: Path, entries: Mapping[str, Any]) -> None:
    table = {"(torch)": {"version": torch.__version__.partition("+")[0]}, **dict(sorted(entries.items()))}
    lines = [f'"{name}":{json.dumps(_plain(entry), separators=(",", ":"))}' for name, entry in table.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8", newline="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=_FACTS)
    folder = parser.parse_args().folder
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    _write(folder / "layers.json", layers.probe_all())
    _write(folder / "distributions.json", distributions.probe_all())
    _write(folder / "ops.json", ops.probe_all())


if __name__ == "__main__":
    main()
