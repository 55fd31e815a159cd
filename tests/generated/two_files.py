"""Programs whose helpers are in one file and their callers in another.

Such a program is kept as one text, which runs as it is. It is cut at a marked line only for the tool.
"""

from __future__ import annotations

import ast
import tempfile
from dataclasses import replace
from pathlib import Path

from autograd_fix.api import FixResult
from autograd_fix.fixing.engine import Engine, Target
from autograd_fix.fixing.selection import Selection
from autograd_fix.options import Options
from autograd_fix.source.project import Scope

CUT = "# The callers, in another file.\n"


def fix_as_two_files(source: str, options: Options) -> FixResult:
    helpers, _, callers = source.partition(CUT)
    top_level = ast.parse(helpers).body
    imports = [ast.unparse(each) for each in top_level if isinstance(each, (ast.Import, ast.ImportFrom))]
    names = [each.name for each in top_level if hasattr(each, "name")]
    names += [each.targets[0].id for each in top_level if isinstance(each, ast.Assign)]
    head = "; ".join([*imports, f"from helpers import {', '.join(names)}" if names else "pass"]) + "\n"
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder).resolve()
        texts = {root / "helpers.py": helpers, root / "main.py": head + callers}
        for path, text in texts.items():
            path.write_text(text)
        with Engine(Target(path, Scope(root), Selection(options)) for path in texts) as engine:
            texts |= {change.path: change.after.decode() for change in engine.fix()}
            before, after = engine.original_report(), engine.report()
    if before.problems:
        raise before.problems[0]

    def in_one_text(finding):
        line = finding.span.line + helpers.count("\n") * (finding.path.name == "main.py")
        return replace(finding, span=replace(finding.span, line=line))

    fixed = texts[root / "helpers.py"] + CUT + texts[root / "main.py"].removeprefix(head)
    return FixResult(fixed, tuple(map(in_one_text, before.findings)), after.findings)
