"""What a full migration does to real models. It works on copies of the installed libraries.

    python benchmarks/migration.py same [--count 30] [--only FAMILY ...]
    python benchmarks/migration.py cost [--model resnet50] [--batch 16]

same  After `--write` on transformers, architectures whose own files changed must give the same outputs and
      gradients, bit for bit, and under CPU autocast too.
cost  The step time and peak memory of a torchvision ResNet, before and after `--write`.
"""

from __future__ import annotations

import argparse
import json
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from measuring import MEGABYTE, measure, run_tool
from workers import folder_of


def migrated(library: str, root: Path, parts: list[str]) -> set[str]:
    """Copy a library into `root`, migrate those parts of it, and return the files that changed."""
    source, copy = folder_of(library), root / library
    shutil.copytree(source, copy)
    (root / "pyproject.toml").touch()
    # Files are named, as a search would skip the many models that are generated.
    files = [path for part in parts for path in sorted(copy.glob(part))]
    run_tool("--write", "--quiet", *(path.relative_to(root) for path in files), cwd=root)
    names = (path.relative_to(copy) for path in files)
    return {name.as_posix() for name in names if (copy / name).read_bytes() != (source / name).read_bytes()}


def in_fresh_process(root: Path, work: str, *arguments: object) -> Any:
    """Call a function of this file, with the libraries in `root` in front of the installed ones."""
    code = (
        f"import json, sys; sys.path[:0] = {[str(root), str(Path(__file__).resolve().parent)]!r}\n"
        f"import migration; print(json.dumps(migration.{work}(*{arguments!r})))"
    )
    run = measure([sys.executable, "-c", code])
    if run.exit_code:
        sys.exit(run.stderr[-2000:])
    return json.loads(run.stdout.splitlines()[-1])


def digests(names: list[str], count: int, is_original: bool) -> dict[str, Any]:
    """For each architecture, a digest of a step without and with autocast, and the lines that it ran."""
    import hashlib

    import small_models
    import torch

    def digest(name: str, autocast: bool) -> str:
        try:
            if is_original and not small_models.is_small("transformers", name):
                return "raises: too large"
            step = small_models.build("transformers", name).step(autocast=autocast)
        except Exception as error:
            return f"raises: {type(error).__name__}: {error}"[:200]
        tensors = [each for each in (*step.outputs, *step.gradients) if each is not None]
        if not all(each.isfinite().all() for each in tensors):
            return "raises: not finite"
        values = b"".join((each.to(torch.float64) + 0.0).numpy().tobytes() for each in tensors)
        return hashlib.sha256(
            values + str([(each.dtype, each.shape) for each in tensors]).encode()
        ).hexdigest()

    def note(frame: Any, *_: object) -> Any:
        if "/transformers/models/" not in frame.f_code.co_filename:
            return None
        lines.add((frame.f_code.co_filename, frame.f_lineno))
        return note

    found: dict[str, Any] = {}
    for name in names:
        lines: set[tuple[str, int]] = set()
        sys.settrace(note if is_original else None)
        plain = digest(name, False)
        sys.settrace(None)
        if is_original and plain.startswith("raises"):
            continue
        autocast = digest(name, True)
        if not (is_original and autocast.startswith("raises")):
            found[name] = {"plain": plain, "autocast": autocast, "lines": sorted(lines)}
        if len(found) == count:
            break
    return found


def runs_a_changed_line(lines: list[tuple[str, int]], root: Path) -> bool:
    """Whether the migrated file has fewer copies of some line that the original model ran."""
    for file in {file for file, _ in lines}:
        before = Path(file).read_bytes().splitlines()
        after = (root / Path(file).relative_to(folder_of("transformers").parent)).read_bytes().splitlines()
        gone = Counter(before) - Counter(after)
        if any(name == file and line and before[line - 1] in gone for name, line in lines):
            return True
    return False


def compare(folder: Path, options: argparse.Namespace) -> int:
    parts = [f"models/{name}/*.py" for name in options.only] or ["**/*.py"]
    changed = migrated("transformers", folder / "after", parts)
    names = sorted(
        {name.split("/")[1] for name in changed if name.startswith("models/") and "/modeling_" in name}
    )
    print(f"{len(changed)} files changed, with the models of {len(names)} families", flush=True)
    random.Random(0).shuffle(names)
    before = in_fresh_process(folder, "digests", names, options.count, True)
    after = in_fresh_process(folder / "after", "digests", [*before], 0, False)
    exercised = sum(runs_a_changed_line(each["lines"], folder / "after") for each in before.values())
    print(f"{len(before)} built from small configs, {exercised} of which run a changed line:", *before)
    passed = len(before) >= (1 if options.only else options.count)
    for title, mode in (("--write", "plain"), ("--write, under autocast", "autocast")):
        differing = [name for name in before if after[name][mode] != before[name][mode]]
        print(f"{title}: {len(before) - len(differing)} of {len(before)} are the same")
        for name in differing:
            result = after[name][mode]
            print(f"  {name} {result if result.startswith('raises') else 'differs'}")
        passed = passed and not differing
    return int(not passed)


def train(name: str, batch: int, steps: int) -> tuple[float, int]:
    """The CPU seconds of the fastest step, and the most bytes that tensors took during one."""
    import small_models
    import torch

    model = small_models.build("torchvision", name)._replace(inputs={"x": torch.randn(batch, 3, 224, 224)})
    # The allocator's own record is exact, where the resident size depends on what malloc gives back.
    with torch.profiler.profile(profile_memory=True) as profile:
        model.step()
    events = [each for each in profile.profiler.kineto_results.events() if each.name() == "[memory]"]
    live = peak = sum(each.nbytes for each in model.module.parameters())
    for event in sorted(events, key=lambda each: each.start_ns()):
        live += event.nbytes()
        peak = max(peak, live)
    times = []
    for _ in range(steps):
        start = time.process_time()
        model.step()
        times.append(time.process_time() - start)
    return min(times), peak


def cost(folder: Path, options: argparse.Namespace) -> int:
    if not migrated("torchvision", folder / "copy", ["models/resnet.py"]):
        sys.exit("--write left resnet.py as it was")
    (time_before, peak_before), (time_after, peak_after) = (
        in_fresh_process(root, "train", options.model, options.batch, options.steps)
        for root in (folder, folder / "copy")
    )
    print(f"{options.model}, batch {options.batch}, 224 pixels, one CPU thread")
    print(f"step: {time_before:.2f} s before, {time_after:.2f} s after: {time_after / time_before:.3f} times")
    print(
        f"peak of tensors: {peak_before // MEGABYTE} MB before, {peak_after // MEGABYTE} MB after: "
        f"{peak_after / peak_before:.3f} times"
    )
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("measure", choices=["same", "cost"])
    parser.add_argument("--count", type=int, default=30, help="of architectures")
    parser.add_argument("--only", nargs="+", default=[], metavar="FAMILY", help="migrate only these")
    parser.add_argument("--model", default="resnet50")
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--steps", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        return (compare if options.measure == "same" else cost)(Path(folder).resolve(), options)


if __name__ == "__main__":
    sys.exit(main())
