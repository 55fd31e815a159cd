"""Faults planted in real models of timm, torchvision and transformers: how many are found and repaired.

    python benchmarks/planted.py --truth dev.json --build          ask torch, once
    python benchmarks/planted.py --truth dev.json [--misses]       the static errors; needs no torch
    python benchmarks/planted.py --truth dev.json --run            also the tracer, and the repairs

An edit is faulty if torch refuses it, or if its gradients differ from those of autograd that copies what
it saves. It is located if a new error stands on the planted line, names that line as the flag, or stands
on the call of the flagged layer or on a write to the dropped clone. It is repaired if, after the safe
fixes, the gradients are those of the unplanted model or of that copying autograd.
Tune on `--split dev`, and publish `--split held-out`. The installed libraries are never written.
"""

from __future__ import annotations

import argparse
import contextlib
import faulthandler
import hashlib
import json
import linecache
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from planted_edits import Plant
from workers import folder_of

from autograd_fix.findings import Finding
from autograd_fix.fixing.engine import Engine
from autograd_fix.fixing.selection import Selection
from autograd_fix.fixing.workspace import Target, Workspace
from autograd_fix.options import Options
from autograd_fix.source.document import Contents
from autograd_fix.source.project import Scope

LIBRARIES = ("timm", "torchvision", "transformers")
FAULTY = ("fails", "silently wrong")
SECONDS_PER_EDIT = 300


@dataclass
class Case:
    root: Path
    record: dict[str, Any]
    located: dict[str, list[Finding]] = field(default_factory=dict)
    elsewhere: dict[str, list[Finding]] = field(default_factory=dict)
    repaired: dict[str, bool] = field(default_factory=dict)
    """These three are by measure: "static" or "run"."""

    def __post_init__(self) -> None:
        self.path, self.plant = self.root / self.record["file"], Plant(*self.record["plant"])
        self.is_faulty = self.record["verdict"] in FAULTY
        self.calls = {(self.root / file, line) for file, line in self.record["calls"]}
        self.paths = sorted({self.path, *(path for path, _ in self.calls)})
        self.original = self.path.read_bytes()
        if hashlib.sha256(self.original).hexdigest() != self.record["sha256"]:
            sys.exit(f"{self.record['file']} has changed since the ground truth was built")
        self.source = self.plant.applied(self.original)

    def note(self, measure: str, findings: Sequence[Finding]) -> None:
        self.located[measure] = [each for each in findings if self._is_on_plant(each)]
        self.elsewhere[measure] = [each for each in findings if not self._is_on_plant(each)]

    def _is_on_plant(self, finding: Finding) -> bool:
        planted = {(self.path, line) for line in range(self.plant.line, self.plant.end_line + 1)}
        writes = self.calls | {(self.path, line) for line in self.plant.writes}
        own = {(finding.path, line) for line in range(finding.span.line, finding.span.end_line + 1)}
        related = {(each.path, each.line) for each in finding.related}
        return bool(own & (planted | writes) or (self.plant.kind == "layer flag" and related & planted))


class Tool:
    """The engine in this process, with each planted file as an overlay."""

    def __init__(self, root: Path) -> None:
        self._root, self._workspace = root, Workspace()
        self._usual: dict[Path, set[object]] = {}
        self.problems: set[str] = set()

    def target(self, path: Path, traced: Iterable[Any] = ()) -> Target:
        scope = Scope(self._root, self._root / path.relative_to(self._root).parts[0])
        return Target(path, scope, Selection(Options(minimal=True)), tuple(dict.fromkeys(traced)))

    def _errors(self, paths: Iterable[Path]) -> list[Finding]:
        report = Engine(map(self.target, paths), self._workspace).report()
        self.problems.update(map(str, report.problems))
        return [each for each in report.findings if each.severity == "error"]

    @contextlib.contextmanager
    def _planted(self, case: Case) -> Iterator[None]:
        self._workspace.replace(case.path, Contents(case.source, "utf-8"))
        yield
        for path in list(self._workspace.overlays):
            self._workspace.replace(path, None)

    def new_errors(self, case: Case) -> list[Finding]:
        for path in set(case.paths) - self._usual.keys():
            self._usual[path] = {(each.span.line, each.rule) for each in self._errors([path])}
        with self._planted(case):
            errors = self._errors(case.paths)
        return [each for each in errors if (each.span.line, each.rule) not in self._usual[each.path]]

    def fixed(self, case: Case, targets: Sequence[Target]) -> dict[Path, bytes]:
        with self._planted(case):
            findings = Engine(targets, self._workspace).report().findings
            writable = {path for each in findings if each.fix for path in each.fix.paths}
            changes = Engine(targets, self._workspace, writable=writable).fix()
        return {change.path: change.after for change in changes}


def run_and_repair(case: Case, tool: Tool, unplanted: dict[tuple[str, ...], Any]) -> None:
    """`unplanted` keeps the latest model with its gradients, for the next case."""
    from planted_truth import TOLERANCE, copying_step, running
    from small_models import build, same

    from autograd_fix.trace import AutogradFault, trace

    name = tuple(case.record["model"])
    if name not in unplanted:
        unplanted.clear()
        unplanted[name] = (model := build(*name)), model.step().gradients
    model, gradients = unplanted[name]
    references, faults = [gradients], ()
    with running({case.path: case.source}):
        model = build(*name) if case.plant.kind == "layer flag" else model
        case.path.write_bytes(case.source)  # in the copy: the tracer reads its columns from the file
        linecache.clearcache()
        try:
            with trace():
                model.step()
            case.note("run", [])
        except AutogradFault as error:
            faults = error.faults
            case.note("run", error.findings)
        except RuntimeError as error:
            tool.problems.add(f"run: {case.record['file']}:{case.plant.line}: {str(error)[:200]}")
            case.note("run", [])
        finally:
            case.path.write_bytes(case.original)
        if not case.is_faulty:
            return
        with contextlib.suppress(RuntimeError):  # no copy helps a write to a leaf or to a view of `split`
            references.append(copying_step(model).gradients)
    written = sorted({each.write.path for each in faults if each.write.path.is_relative_to(case.root)})
    targets = {
        "static": [tool.target(path) for path in case.paths if case.located["static"]],
        "run": [tool.target(path, (f.traced for f in faults if f.write.path == path)) for path in written],
    }
    for measure in targets:
        case.repaired[measure] = False
        if fixed := tool.fixed(case, targets[measure]):
            with contextlib.suppress(Exception), running({case.path: case.source} | fixed):
                after = build(*name).step().gradients
                case.repaired[measure] = any(same(after, each, TOLERANCE) for each in references)


def share(part: int, whole: int) -> str:
    return f"{part:3}/{whole:<3} {f'{part / whole:.1%}' if whole else '':>6}"


def summarise(cases: Sequence[Case], measure: str) -> None:
    print(f"\n{measure:16}edits  {'precision':16}{'recall':16}{'repaired':16}with a new error elsewhere")
    groups: dict[str, Sequence[Case]] = {"all": cases}
    for key in (lambda case: case.record["model"][0], lambda case: case.plant.kind):
        groups |= {
            name: [case for case in cases if key(case) == name] for name in sorted(set(map(key, cases)))
        }
    for name, group in groups.items():
        faulty = [case for case in group if case.is_faulty]
        hits = sum(bool(case.located[measure]) for case in faulty)
        precision = share(hits, sum(bool(case.located[measure]) for case in group))
        tried = [case.repaired[measure] for case in faulty if measure in case.repaired]
        repaired = share(sum(tried), len(tried)) if tried else "-"
        strays = sum(bool(case.elsewhere[measure]) for case in group)
        print(f"  {name:14}{len(group):5}  {precision:16}{share(hits, len(faulty)):16}{repaired:16}{strays}")


def list_misses(case: Case, measure: str) -> None:
    is_located = bool(case.located[measure])
    if is_located != case.is_faulty:
        label = "FALSE" if is_located else "MISSED"
    elif case.is_faulty and case.repaired.get(measure) is False:
        label = "UNREPAIRED"
    elif case.elsewhere[measure]:
        label = "ELSEWHERE"
    else:
        return
    line = case.source.splitlines()[case.plant.line - 1].decode().strip()
    where = f"{case.record['file']}:{case.plant.line}"
    print(f"{measure} {label} {where} ({case.record['model'][1]} {case.record['verdict']})\n    {line}")
    for each in (*case.located[measure], *case.elsewhere[measure]):
        print(f"    {each.path.name}:{each.span.line}: {each.rule.code} {each.message}")
    sys.stdout.flush()


def measure_all(records: list[dict[str, Any]], root: Path, options: argparse.Namespace) -> None:
    cases, tool = [Case(root, record) for record in records], Tool(root)
    measures = ["static", "run"] if options.run else ["static"]
    unplanted: dict[tuple[str, ...], Any] = {}
    for done, case in enumerate(cases):
        if done % 25 == 0:
            print(f"{done} of {len(cases)} edits, {time.process_time():.0f} CPU s", file=sys.stderr)
        faulthandler.dump_traceback_later(SECONDS_PER_EDIT, exit=True)  # a hang shows where it is
        case.note("static", tool.new_errors(case))
        if options.run:
            run_and_repair(case, tool, unplanted)
        for measure in measures if options.misses else ():
            list_misses(case, measure)
    faulthandler.cancel_dump_traceback_later()
    for measure in measures:
        summarise(cases, measure)
    for problem in sorted(tool.problems):
        print(f"PROBLEM {problem}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--truth", type=Path, required=True, help="the JSON file of torch's verdicts")
    parser.add_argument("--split", choices=["dev", "held-out"], default="dev")
    parser.add_argument("--build", action="store_true", help="build or finish the ground truth, and stop")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--edits", type=int, default=300, help="build at least this many")
    parser.add_argument("--failing", type=int, default=100, help="and at least this many faulty ones")
    parser.add_argument("--run", action="store_true", help="also measure the tracer and the repairs")
    parser.add_argument("--misses", action="store_true", help="list each missed or false finding")
    parser.add_argument("--only", default="", metavar="TEXT", help="the edits with this in their FILE:LINE")
    parser.add_argument("--limit", type=int, help="a random sample of the edits")
    options = parser.parse_args()
    if options.truth.exists() and json.loads(options.truth.read_bytes())["split"] != options.split:
        parser.error(f"{options.truth} does not hold the {options.split} split")
    if options.build or not options.truth.exists():
        from planted_truth import build_truth

        build_truth(options.truth, options.split, options.seed, options.edits, options.failing)
    truth = json.loads(options.truth.read_bytes())
    print(truth["sampling"])
    print(f"{list(truth['tried'].values()).count('ran')} of {len(truth['tried'])} models were small and ran.")
    print(dict(Counter(each["verdict"] for each in truth["edits"])))
    print("Left out: invalid edits (another error, such as a shape's) and idle flags, which write nothing.")
    if options.build:
        return
    records = [
        each
        for each in truth["edits"]
        if each["verdict"] in (*FAULTY, "works") and options.only in f"{each['file']}:{each['plant'][1]}"
    ]
    if options.limit is not None and options.limit < len(records):
        chosen = random.Random(options.seed).sample(range(len(records)), options.limit)
        records = [records[index] for index in sorted(chosen)]
    if not options.run:
        measure_all(records, folder_of("timm").resolve().parent, options)
        return
    with tempfile.TemporaryDirectory() as folder:  # the tracer blames no line of an installed package
        root = Path(folder).resolve()
        for library in LIBRARIES:
            shutil.copytree(folder_of(library), root / library)
        sys.path.insert(0, str(root))
        measure_all(records, root, options)


if __name__ == "__main__":
    main()
