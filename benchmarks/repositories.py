"""The public repositories in the tables beside this file, laid out from clones that you already have.

Their code is read and never run. The commits, lines and notes in the tables are model-labelled.
"""

from __future__ import annotations

import argparse
import csv
import re
import subprocess
import sys
from pathlib import Path

Row = dict[str, str]
_READ_BY_THE_TOOL = ("*.py", "*.ipynb", "*pyproject.toml", "*setup.cfg")


def add_options(parser: argparse.ArgumentParser, required: bool = True) -> None:
    parser.add_argument(
        "--clones", required=required, help="where each clone is, such as 'clones/{owner}/{name}'"
    )
    parser.add_argument("-k", default="", metavar="REGEX", help="only the repositories whose name matches")


def rows(table: str, options: argparse.Namespace) -> list[Row]:
    with open(Path(__file__).with_name(table), encoding="utf-8", newline="") as file:
        found = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        return [row for row in found if re.search(options.k, row["repo"])]


def lay_out(row: Row, options: argparse.Namespace, folder: Path) -> Path:
    """The sources of the row's commit, in a folder of their own. The clone is left as it is."""
    owner, name = row["repo"].split("/")
    clone = Path(options.clones.format(owner=owner, name=name)).resolve()
    if not clone.exists():
        sys.exit(f"{clone}: there is no clone of {row['repo']} here")
    root = folder.resolve() / f"{name}-{row['commit'][:6]}"
    (root / ".git").mkdir(parents=True)
    listing = subprocess.check_output(["git", "-C", clone, "ls-tree", "-rz", "--name-only", row["commit"]])
    for path in map(Path, listing.decode(errors="replace").split("\0")[:-1]):
        if any(map(path.match, _READ_BY_THE_TOOL)):
            blob = subprocess.run(
                ["git", "-C", clone, "show", f"{row['commit']}:{path}"], capture_output=True
            )
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_bytes(blob.stdout)  # a partial clone lacks its largest files
    return root
