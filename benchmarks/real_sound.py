"""Errors and suspects in the repositories of real_sound.tsv, which train on current torch.

    python benchmarks/real_sound.py --clones 'clones/{owner}/{name}'

The column `true` lists the real faults that are known in them. Every other report counts as a false alarm.
"""

from __future__ import annotations

import argparse
import json
import tempfile
from collections import Counter
from pathlib import Path

import repositories
from measuring import TOOL, measure


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    repositories.add_options(parser)
    options, totals = parser.parse_args(), Counter[str]()
    for row in repositories.rows("real_sound.tsv", options):
        with tempfile.TemporaryDirectory() as folder:
            root = repositories.lay_out(row, options, Path(folder))
            run = measure([*TOOL, "--minimal", "--output-format", "json", "."], root)
        for finding in json.loads(run.stdout):
            place = f"{finding['path']}:{finding['line']}"
            kind = "known fault" if place in row["true"].split(",") else finding["severity"]
            totals[kind] += 1
            print(f"{kind:12}{row['repo']} {place}", flush=True)
    print(", ".join(f"{totals[kind]} {kind}s" for kind in ("error", "suspect", "known fault")))


if __name__ == "__main__":
    main()
