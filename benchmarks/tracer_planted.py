"""Plant a fault in a copy of torchvision's ResNet and of transformers' Llama, and let `run` repair it.

    python benchmarks/tracer_planted.py

Each model must be quiet as it comes. With the fault it must be located, and the patch verified.
"""

from __future__ import annotations

import importlib.util
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

# Torchvision's compiled operators may be built for another torch, and neither model needs them.
IMPORTS = """import torch
torch.library.register_fake = lambda *args, **kwargs: lambda function: function
"""
TRAINING = """
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
while True:
    optimizer.zero_grad()
    loss().backward()
    optimizer.step()
"""
RESNET = """from torchvision.models import resnet18
model = resnet18(num_classes=10)
loss = lambda: model(torch.randn(2, 3, 64, 64)).pow(2).mean()
"""
LLAMA = """from transformers import AutoConfig, AutoModelForCausalLM
sizes = dict(vocab_size=50, hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=4)
model = AutoModelForCausalLM.from_config(AutoConfig.for_model("llama", **sizes))
ids = torch.randint(50, (2, 8))
loss = lambda: model(ids, labels=ids).loss
"""


class Plant(NamedTuple):
    file: str
    program: str
    old: str
    new: str
    write: str


PLANTS = (
    Plant(
        "torchvision/models/resnet.py",
        RESNET,
        "out = self.bn2(out)",
        "out = self.relu(self.bn2(out))",
        "out += identity",
    ),
    Plant(
        "transformers/models/llama/modeling_llama.py",
        LLAMA,
        "hidden_states = hidden_states * torch.rsqrt(",
        "hidden_states *= torch.rsqrt(",
        "hidden_states *= torch.rsqrt(",
    ),
)


def run(folder: Path, *flags: str) -> tuple[list[Any], subprocess.CompletedProcess[str]]:
    command = [sys.executable, "-m", "autograd_fix", "run", "--steps=2", "--output-format=json", *flags]
    done = subprocess.run([*command, "train.py"], cwd=folder, capture_output=True, text=True)
    return json.loads(done.stdout), done


def is_quiet(folder: Path) -> bool:
    findings, done = run(folder)
    return not findings and done.returncode == 0


def measure(plant: Plant, folder: Path) -> dict[str, bool]:
    package = plant.file.partition("/")[0]
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        sys.exit(f"{package} is not installed")
    shutil.copytree(Path(spec.origin).parent, folder / package, ignore=shutil.ignore_patterns("__pycache__"))
    (folder / "train.py").write_text(IMPORTS + plant.program + TRAINING)
    results = {"quiet unplanted": is_quiet(folder)}

    source = (folder / plant.file).read_text(encoding="utf-8").replace(plant.old, plant.new, 1)
    (folder / plant.file).write_text(source, encoding="utf-8")
    line = source[: source.index(plant.write)].count("\n") + 1
    findings, done = run(folder, "--verify", "--write")
    results["located"] = [(Path(f["path"]).as_posix(), f["line"]) for f in findings] == [(plant.file, line)]
    results["verified"] = "\nverified: " in done.stderr
    results["quiet repaired"] = is_quiet(folder)
    if not all(results.values()):
        print(done.stderr[-2000:], file=sys.stderr)
    return results


def main() -> int:
    passed = True
    for plant in PLANTS:
        with tempfile.TemporaryDirectory() as folder:
            results = measure(plant, Path(folder))
        print(
            plant.file,
            *(f"{name}: {'yes' if holds else 'NO'}" for name, holds in results.items()),
            sep="\n  ",
        )
        passed = passed and all(results.values())
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
