"""Judge the tool on generated torch programs, run before and after its fixes.

python benchmarks/generated.py --count 10000 --seed 1 --failures build/failures
"""

from __future__ import annotations

import argparse
import sys
import time
from collections import Counter
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from generated.oracle import PROPERTIES, judge
from generated.programs import Program, for_each_program
from generated.reduction import fingerprint, reduce


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--failures", type=Path, metavar="DIR", help="save the violating programs, reduced")
    arguments = parser.parse_args()
    torch.set_num_threads(1)

    counts: Counter[str] = Counter()
    violations: list[tuple[str, str, Program]] = []
    seen: set[Program] = set()

    def visit(program: Program) -> None:
        if program not in seen:
            seen.add(program)
            verdict = judge(program)
            counts.update([verdict.state, *verdict.judged, *verdict.notes])
            violations.extend((name, reason, program) for name, reason in verdict.violations.items())

    start = time.process_time()
    for_each_program(arguments.count, arguments.seed, visit)
    print(f"{len(seen)} distinct programs, {len(seen) / (time.process_time() - start):.0f} per CPU second")
    summarise(counts, violations)
    if arguments.failures:
        save(violations, arguments.failures)
    return 1 if violations else 0


def summarise(counts: Counter[str], violations: list[tuple[str, str, Program]]) -> None:
    for state in ("working", "failing", "invalid"):
        print(f"  {state}: {counts[state]} ({counts[f'{state}, rewritten']} rewritten)")
    print("Of the failing programs:")
    for note in ("reported", "located", "repaired"):
        print(f"  {note}: {counts[note]} ({counts[note] / max(1, counts['failing']):.1%})")
    print("Working programs counted apart:")
    for note in sorted(each for each in counts if each.startswith("error ")):
        print(f"  {note}: {counts[note]}")
    print("Violations, of the programs that each property applies to:")
    for name, meaning in PROPERTIES.items():
        reasons = Counter(reason for violated, reason, _ in violations if violated == name)
        print(f"  {name}: {reasons.total()} of {counts[name]} ({meaning})")
        for reason, times in reasons.most_common():
            print(f"    {times:4} {reason}", flush=True)


def save(violations: list[tuple[str, str, Program]], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    saved: set[tuple[str, str]] = set()
    order = list(PROPERTIES)
    for name, _, program in sorted(violations, key=lambda each: order.index(each[0])):
        reduced, reason = reduce(program, name)
        if (key := (name, fingerprint(reduced.source))) not in saved:
            saved.add(key)
            flags = "".join(
                f" --{flag.replace('_', '-')}"
                for flag, on in vars(program.options).items()
                if on and flag != "keep_dtype"
            )
            header = f"# {name}: {reason} (--write{flags})\n"
            (folder / f"{name}-{len(saved):03}.py").write_text(header + reduced.source, encoding="utf-8")
    print(f"{len(saved)} reduced programs saved in {folder}")


if __name__ == "__main__":
    sys.exit(main())
