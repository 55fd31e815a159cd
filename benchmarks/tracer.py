"""The cost of a training step under the tracer, beside the plain step and anomaly mode.

    python benchmarks/tracer.py [time | memory | keep-going]

Times are CPU seconds on one thread, the least of several rounds that take turns. Memory is the peak
resident size of a fresh process, on Linux. The ResNet needs torchvision.
"""

from __future__ import annotations

import argparse
import contextlib
import re
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from autograd_fix.trace import AutogradFault, trace

ROUNDS = 7
MODES: dict[str, Callable[[], Any]] = {
    "plain": contextlib.nullcontext,
    "tracer": trace,
    "anomaly": torch.autograd.detect_anomaly,
}


@contextlib.contextmanager
def keeping_going() -> Iterator[None]:
    with contextlib.suppress(AutogradFault), trace(keep_going=True):
        yield


def torchvision_models() -> Any:
    """Its compiled operators may be built for another torch, and the models do not need them."""
    try:
        import torchvision
    except RuntimeError:
        for name in [name for name in sys.modules if name.startswith("torchvision")]:
            del sys.modules[name]
        torch.library.register_fake = lambda *args, **kwargs: lambda function: function  # type: ignore[assignment]
        import torchvision
    return torchvision.models


def mlp() -> tuple[nn.Module, torch.Tensor]:
    layers = [nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 10)]
    return nn.Sequential(*layers), torch.randn(32, 64)


def resnet() -> tuple[nn.Module, torch.Tensor]:
    return torchvision_models().resnet18(num_classes=10), torch.randn(8, 3, 64, 64)


def resnet_with_late_shortcuts(*, is_faulty: bool) -> tuple[nn.Module, torch.Tensor]:
    """Each block adds its shortcut after the last ReLU, which has saved its result."""

    def forward(block: Any, x: torch.Tensor) -> torch.Tensor:
        out = block.relu(block.bn2(block.conv2(block.relu(block.bn1(block.conv1(x))))))
        shortcut = x if block.downsample is None else block.downsample(x)
        return out.add_(shortcut) if is_faulty else out + shortcut

    model, inputs = resnet()
    for block in (each for each in model.modules() if type(each).__name__ == "BasicBlock"):
        block.forward = partial(forward, block)
    return model, inputs


def transformer() -> tuple[nn.Module, torch.Tensor]:
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(128, 4, 512, batch_first=True), 4)
    model = nn.Sequential(nn.Embedding(1000, 128), encoder, nn.Flatten(), nn.Linear(32 * 128, 10))
    return model, torch.randint(1000, (8, 32))


MODELS = {"mlp": (mlp, 100), "resnet": (resnet, 2), "transformer": (transformer, 5)}
RESNETS = {
    name: (partial(resnet_with_late_shortcuts, is_faulty=name == "faulty"), 2)
    for name in ("faulty", "repaired")
}


def training_step(name: str) -> Callable[[], None]:
    torch.manual_seed(0)
    model, inputs = (MODELS | RESNETS)[name][0]()
    labels = torch.randint(10, (len(inputs),))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()

    return step


def report_time() -> None:
    print(f"{'model':12} {'plain step':>11} {'tracer':>8} {'anomaly':>8}")
    for name, (_, steps) in MODELS.items():
        step, best = training_step(name), dict.fromkeys(MODES, float("inf"))
        for _ in range(ROUNDS):
            for mode, context in MODES.items():
                with context():
                    step()
                    start = time.process_time()
                    for _ in range(steps):
                        step()
                    best[mode] = min(best[mode], (time.process_time() - start) / steps)
        plain = best["plain"]
        print(
            f"{name:12} {plain * 1000:8.2f} ms {best['tracer'] / plain:7.2f}x {best['anomaly'] / plain:7.2f}x"
        )


def print_peaks(name: str, mode: str, marks: list[int]) -> None:
    step = training_step(name)
    with MODES.get(mode, keeping_going)():
        for number in range(1, marks[-1] + 1):
            step()
            if number in marks:
                # getrusage would give the parent's peak, which a child inherits.
                print(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def peaks(name: str, mode: str, *marks: int) -> list[int]:
    command = [sys.executable, __file__, "peaks", name, mode, *map(str, marks)]
    return list(map(int, subprocess.run(command, capture_output=True, check=True).stdout.split()))


def report_memory() -> None:
    for name in MODELS:
        (plain,), (traced,) = peaks(name, "plain", 10), peaks(name, "tracer", 10)
        print(f"{name:12} peak memory {traced / plain:.3f}x the plain run's")
    for name in ("mlp", "transformer"):
        early, late = peaks(name, "tracer", 100, 1000)
        print(f"{name:12} peak after 1,000 steps {late / early:.3f}x that after 100")


def report_keep_going() -> None:
    runs = {"repaired": contextlib.nullcontext, "faulty": keeping_going}
    steps, best = {name: training_step(name) for name in runs}, dict.fromkeys(runs, float("inf"))
    for _ in range(2 * ROUNDS):
        for name, context in runs.items():
            with context():
                steps[name]()
                start = time.process_time()
                steps[name]()
                best[name] = min(best[name], time.process_time() - start)
    (repaired,), (faulty,) = peaks("repaired", "plain", 10), peaks("faulty", "keep-going", 10)
    print(
        f"faulty ResNet under --keep-going: {best['faulty'] / best['repaired']:.2f}x the repaired one's step,"
        f" {faulty / repaired:.2f}x its peak memory"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", nargs="?", choices=["time", "memory", "keep-going", "peaks"])
    parser.add_argument("details", nargs="*", help=argparse.SUPPRESS)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    if options.what == "peaks":
        print_peaks(options.details[0], options.details[1], list(map(int, options.details[2:])))
    if options.what in (None, "time"):
        report_time()
    if options.what in (None, "memory"):
        report_memory()
    if options.what in (None, "keep-going"):
        report_keep_going()


if __name__ == "__main__":
    main()
