"""The files under testdata/cases, whose format testdata/README.md describes."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "testdata" / "cases"
GROUPS = ("repair", "diagnose", "preserve")
_MARKER = re.compile(r"[ \t]+# (culprit|doubtful|suspect|advice|rewrite|leave)[ \t]*$", re.MULTILINE)
_ENTRY = '\n\nif __name__ == "__main__":\n    main()\n'

AS_WRITTEN = ".ref-as-written"
Files = dict[str, str]
"""A program: the text of each file, by its path within the program."""


@dataclass(frozen=True)
class Case:
    path: Path

    @property
    def group(self) -> str:
        return self.path.parent.name

    def __str__(self) -> str:
        return f"{self.group}/{self.path.stem}"

    @property
    def files(self) -> Files:
        """As the tool gets them: with the same line numbers, and nothing that gives the answer away."""
        files = {name: _MARKER.sub("", _without_docstring(text)) for name, text in _read(self.path).items()}
        return {**files, "main.py": files["main.py"] + _ENTRY}

    @property
    def references(self) -> list[Files]:
        return [
            _read(path)
            for path in sorted(self.path.parent.glob(f"{self.path.stem}.ref*"))
            if path.suffix != AS_WRITTEN
        ]

    @property
    def accepts_as_written(self) -> bool:
        return self.path.with_name(self.path.stem + AS_WRITTEN).exists()

    def marked(self, marker: str) -> set[tuple[str, int]]:
        return {
            (name, text.count("\n", 0, found.start()) + 1)
            for name, text in _read(self.path).items()
            for found in _MARKER.finditer(text)
            if found[1] == marker
        }


def cases(*groups: str) -> list[Case]:
    paths = (path for group in groups or GROUPS for path in sorted((FOLDER / group).glob("[!_.]*")))
    return [Case(path) for path in paths if ".ref" not in path.name]


def lay_out(files: Files, folder: Path) -> Path:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return folder


def _read(path: Path) -> Files:
    if path.is_file():
        return {"main.py": path.read_text("utf-8")}
    return {each.relative_to(path).as_posix(): each.read_text("utf-8") for each in sorted(path.rglob("*.py"))}


def _without_docstring(text: str) -> str:
    tree, lines = ast.parse(text), text.split("\n")
    if ast.get_docstring(tree) is not None:
        first, last = tree.body[0].lineno, tree.body[0].end_lineno
        lines[first - 1 : last] = [""] * (last - first + 1)
    return "\n".join(lines)
