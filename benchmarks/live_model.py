"""The wall time of a first `out_of_place` on timm's ResNet-50, against that of importing timm.

    python benchmarks/live_model.py

Each round is a fresh process that has imported torch already. The call's time includes its own imports.
"""

from __future__ import annotations

import argparse
import importlib
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

ROUNDS = 5


def times() -> tuple[float, float]:
    import torch

    # A torchvision that was built for another torch cannot register its ops, which no model here needs.
    torch.library.register_fake = lambda *_, **__: lambda function: function  # type: ignore[assignment]
    start = time.perf_counter()
    timm = importlib.import_module("timm")
    importing = time.perf_counter() - start
    model = timm.create_model("resnet50")
    start = time.perf_counter()
    importlib.import_module("autograd_fix").out_of_place(model)
    return importing, time.perf_counter() - start


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    rounds = []
    for _ in range(ROUNDS):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            rounds.append(pool.submit(times).result())
    importing, call = map(statistics.median, zip(*rounds, strict=True))
    print(f"out_of_place takes {call:.2f} s, {call / importing:.2f} times the import of timm")


if __name__ == "__main__":
    main()
