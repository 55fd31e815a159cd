"""Recall on faults that people reported or fixed in public repositories, listed in real_faults.tsv.

    python benchmarks/real_faults.py --clones 'clones/{owner}/{name}'

The tool checks the faulty file in its project. A fault is named if an error or a suspect stands on one of
its lines; for a flag or a training loop, the finding's evidence may stand there. It has a fix if any finding
there has one. The analysis was tuned on this table, so expect less on other code.
"""

from __future__ import annotations

import argparse
import json
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import repositories
from measuring import TOOL, measure

LOOPS = ("stale-step", "carried-graph", "ddp-buffer")


def is_about(finding: dict[str, Any], row: repositories.Row) -> bool:
    is_loop = row["kind"] in LOOPS
    if is_loop and not finding["code"].startswith("AGF2"):
        return False
    places = {(finding["path"], line) for line in range(finding["line"], finding["end_line"] + 1)}
    if is_loop or row["kind"] == "inplace-flag":
        places |= {(each["path"], each["line"]) for each in finding["related"]}
    return any((row["path"], int(line)) in places for line in row["lines"].split(","))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    repositories.add_options(parser)
    options = parser.parse_args()
    totals: dict[str, Counter[str]] = {"writes": Counter(), "training loops": Counter()}
    for row in repositories.rows("real_faults.tsv", options):
        with tempfile.TemporaryDirectory() as folder:
            root = repositories.lay_out(row, options, Path(folder))
            run = measure([*TOOL, "--output-format", "json", row["path"]], root)
        found = [each for each in json.loads(run.stdout) if is_about(each, row)]
        severities = {each["severity"] for each in found}
        best = next((each for each in ("error", "suspect", "warning") if each in severities), "missed")
        has_fix = any(each["fix"] for each in found)
        totals["training loops" if row["kind"] in LOOPS else "writes"].update(
            faults=1, named=int(best in ("error", "suspect")), errors=int(best == "error"), fixes=int(has_fix)
        )
        print(
            f"{best:8}{'fix' if has_fix else '':4}{run.cpu:5.1f} s  {row['repo']} {row['path']}", flush=True
        )
    for kind, counts in totals.items():
        print(f"{kind}: " + ", ".join(f"{number} {name}" for name, number in counts.items()))


if __name__ == "__main__":
    main()
