"""Sample edits that real models execute, and ask torch what each does. Nothing here knows autograd-fix."""

from __future__ import annotations

import contextlib
import functools
import gc
import hashlib
import itertools
import json
import random
import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import CodeType, FrameType, FunctionType
from typing import Any

import small_models
import torch
from planted_edits import Plant, plants
from small_models import Model, Step, same

TOLERANCE = 1e-4
EDITS_PER_MODEL = 10
_TURNS = ("transformers", "timm", "transformers", "torchvision", "transformers")
_REFUSAL = re.compile(r"modified by an inplace|modified inplace|used in an in-place operation")


def split_of(file: str) -> str:
    """By family: a folder of transformers' models, or a file of the others."""
    family = "/".join(file.removesuffix(".py").split("/")[:3])
    return ("dev", "held-out")[hashlib.sha256(family.encode()).digest()[0] % 2]


def root() -> Path:
    """The folder that the three libraries are imported from."""
    return Path(__import__("torchvision").__file__).resolve().parent.parent


def _codes(code: CodeType, key: tuple[object, ...] = ()) -> Iterator[tuple[object, CodeType]]:
    seen: Counter[str] = Counter()
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            seen[inner.co_name] += 1
            yield (inner_key := (*key, inner.co_name, seen[inner.co_name])), inner
            yield from _codes(inner, inner_key)


@functools.cache
def _live_functions(path: Path) -> list[tuple[object, FunctionType]]:
    codes = _codes(compile(path.read_bytes(), str(path), "exec", dont_inherit=True))
    keys = {(code.co_name, code.co_firstlineno): key for key, code in codes if code.co_name[0] != "<"}
    functions = (each for each in gc.get_objects() if type(each) is FunctionType)
    return [
        (keys[place], each)
        for each in functions
        if each.__code__.co_filename == str(path)
        and (place := (each.__code__.co_name, each.__code__.co_firstlineno)) in keys
    ]


@contextlib.contextmanager
def running(sources: Mapping[Path, bytes]) -> Iterator[None]:
    """Swap the bodies of imported modules' functions. Their defaults and top-level statements stay."""
    before = []
    try:
        for path, source in sources.items():
            codes = dict(_codes(compile(source, str(path), "exec", dont_inherit=True)))
            for key, function in _live_functions(path):
                before.append((function, function.__code__))
                function.__code__ = codes[key]
        yield
    finally:
        for function, code in before:
            function.__code__ = code


def copying_step(model: Model) -> Step:
    """Autograd that copies what it saves, so that no later write can spoil it."""
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: tensor.detach().clone(), lambda copy: copy):
        return model.step()


class _FlaggedCalls(torch.overrides.TorchFunctionMode):
    """Counts the calls that write because of an `inplace` flag, by the nearest line outside torch."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: Counter[tuple[str, int]] = Counter()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if kwargs.get("inplace") and kwargs.get("p", 1) and kwargs.get("training", True):
            frame = sys._getframe(1)
            while frame.f_globals["__name__"].startswith("torch.") and frame.f_back:
                frame = frame.f_back
            if (path := Path(frame.f_code.co_filename)).is_relative_to(root()):
                self.lines[path.relative_to(root()).as_posix(), frame.f_lineno] += 1
        return func(*args, **kwargs)


@functools.cache
def _plants_by_line(filename: str) -> dict[int, list[Plant]]:
    found: dict[int, list[Plant]] = {}
    if re.search(r"/(timm/(models|layers)|torchvision/(models|ops)|transformers/models/\w+)/", filename):
        for plant in plants(Path(filename).read_bytes(), functools.partial(hasattr, torch.Tensor)):
            found.setdefault(plant.line, []).append(plant)
    return found


def _executed(library: str, name: str) -> tuple[Model, Step, list[tuple[str, Plant]]]:
    found = set()

    def on_line(frame: FrameType, event: str, _: object) -> Any:
        filename = frame.f_code.co_filename
        for plant in _plants_by_line(filename).get(frame.f_lineno, ()) if event == "line" else ():
            if not plant.target or isinstance(frame.f_locals.get(plant.target), torch.Tensor):
                found.add((Path(filename).relative_to(root()).as_posix(), plant))
        return on_line

    sys.settrace(lambda frame, *_: on_line if _plants_by_line(frame.f_code.co_filename) else None)
    try:
        model = small_models.build(library, name)
        step = model.step()
    finally:
        sys.settrace(None)
    return model, step, sorted(found)


def _judge(model: Model, unplanted: Step, flagged: _FlaggedCalls | None) -> str:
    try:
        with flagged or contextlib.nullcontext():
            step = model.step()
    except Exception as error:
        return "fails" if _REFUSAL.search(str(error)) else "invalid"
    if same(step.gradients, unplanted.gradients, TOLERANCE):
        return "works"
    if not all(each is None or each.isfinite().all() for each in step.gradients):
        return "invalid"
    return "works" if same(step.gradients, copying_step(model).gradients, TOLERANCE) else "silently wrong"


def _try_model(library: str, name: str, split: str, seed: int, seen: set[Any]) -> Iterator[dict[str, Any]]:
    if not small_models.is_small(library, name):
        raise ValueError("too large")
    model, unplanted, executed = _executed(library, name)
    with _FlaggedCalls() as usual:
        if not same(model.step().gradients, unplanted.gradients, TOLERANCE):
            raise ValueError("two steps differ")
    fresh = [each for each in executed if split_of(each[0]) == split and each not in seen]
    for file, plant in random.Random(f"{seed} {name}").sample(fresh, min(EDITS_PER_MODEL, len(fresh))):
        seen.add((file, plant))
        source = (root() / file).read_bytes()
        flagged = _FlaggedCalls() if "flag" in plant.kind else None
        with running({root() / file: plant.applied(source)}):
            built = small_models.build(library, name) if plant.kind == "layer flag" else model
            verdict = _judge(built, unplanted, flagged)
        calls = sorted(flagged.lines - usual.lines) if flagged else []
        yield {
            "model": [library, name],
            "file": file,
            "sha256": hashlib.sha256(source).hexdigest(),
            "plant": plant,
            "calls": calls,
            "verdict": "idle" if flagged and not calls and verdict == "works" else verdict,
        }


def _models(split: str, seed: int) -> Iterator[tuple[str, str]]:
    queues = {}
    for library in dict.fromkeys(_TURNS):
        families = sorted(small_models.families(library).items())
        names = [name for family, name in families if split_of(f"{library}/models/{family}") == split]
        queues[library] = random.Random(seed).sample(names, len(names))
    for library in itertools.takewhile(lambda _: any(queues.values()), itertools.cycle(_TURNS)):
        if queues[library]:
            yield library, queues[library].pop()


def build_truth(path: Path, split: str, seed: int, edits: int, failing: int) -> None:
    """Saves after each model, and takes up a file where it was left."""
    truth: dict[str, Any] = {"split": split, "seed": seed, "tried": {}, "edits": []}
    if path.exists():
        truth = json.loads(path.read_text(encoding="utf-8"))
    truth["sampling"] = (
        f"The {split} half of the families, by hash, shuffled with seed {truth['seed']}, libraries taking "
        f"turns. From one small model of each, up to {EDITS_PER_MODEL} executed edits at random, each site "
        f"once, until there are {edits} edits and {failing} that fail. Only torch was asked."
    )
    seen = {(each["file"], Plant(*each["plant"][:-1], tuple(each["plant"][-1]))) for each in truth["edits"]}
    for library, name in _models(split, truth["seed"]):
        verdicts = Counter(each["verdict"] for each in truth["edits"])
        faulty = verdicts["fails"] + verdicts["silently wrong"]
        if faulty >= failing and faulty + verdicts["works"] >= edits:
            return
        if (key := f"{library}/{name}") in truth["tried"]:
            continue
        try:
            truth["edits"] += list(_try_model(library, name, split, truth["seed"], seen))
            truth["tried"][key] = "ran"
        except Exception as error:
            truth["tried"][key] = f"{type(error).__name__}: {error}"[:100]
        print(dict(verdicts), key, repr(truth["tried"][key]), file=sys.stderr, flush=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".part").write_text(json.dumps(truth), encoding="utf-8")
        path.with_suffix(".part").replace(path)
