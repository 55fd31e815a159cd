"""Whether `a = a + b` has the dtype that `a += b` keeps, and which form to write where it may not."""

from __future__ import annotations

import ast
from enum import Enum, IntEnum
from pathlib import Path

from autograd_fix.analysis.autograd.op_binding import is_integral
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.program import Program
from autograd_fix.analysis.index.source_files import Module
from autograd_fix.analysis.state.tape import Write
from autograd_fix.analysis.state.tensors import Data, Grad, Kind, Precision

_OTHER_PRECISIONS = (
    "autocast", "GradScaler", "half", "float16", "bfloat16", "HalfTensor", "double", "float64",
    "DoubleTensor", "set_default_dtype", "set_default_tensor_type",
)  # fmt: skip
_TRAINERS = (
    "accelerate", "apex", "catalyst", "colossalai", "composer", "deepspeed", "fairscale", "fastai", "ignite",
    "keras", "lightning", "lightning_fabric", "mmcv", "mmengine", "pytorch_lightning", "transformers", "trl",
)  # fmt: skip
_ARRAY_LIBRARIES = ("numpy", "pandas", "scipy", "sklearn")
_LOADERS = ("DataLoader", "default_collate", "load", "load_file")
"""A loader collates Python's floats into float64, and a file may hold any dtype."""
_CASTS_BACK_EXACTLY = frozenset({"add", "sub", "mul", "div", "truediv", "iadd", "isub", "imul", "itruediv"})


class Mixing(IntEnum):
    """What a program shows of its floating-point dtypes."""

    NONE = 0
    DOUBLE_DATA = 1
    """Its models are in single precision, and float64 may come in with the data."""
    POSSIBLE = 2
    """A trainer library, a library's users, or code that imports by a computed name may turn autocast on."""
    SHOWN = 3


class Form(Enum):
    PLAIN = "a = a + b"
    CAST_BACK = "a = (a + b).to(a.dtype)"
    ON_A_CLONE = "a = a.clone().add_(b)"


class Precisions:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._known: dict[Path, Mixing] = {}

    def forget(self, path: Path) -> None:
        self._known.clear()

    def around(self, path: Path) -> Mixing:
        """Of the programs that can run this file."""
        program = self._program
        if path not in self._known:
            found = Mixing.POSSIBLE if program.reach.is_in_library(path) else Mixing.NONE
            for words, level in (
                (_OTHER_PRECISIONS, Mixing.SHOWN),
                (_TRAINERS, Mixing.POSSIBLE),
                ((*_ARRAY_LIBRARIES, *_LOADERS), Mixing.DOUBLE_DATA),
            ):
                picked = dict.fromkeys(each for word in words for each in program.files_with(word))
                picked |= {path: None}
                for each in program.reach.alongside(path, picked) if found < level else ():
                    if (program.fact(each, _mixing_in) or 0) >= level:
                        is_sure = not program.reach.users(path).isdisjoint(program.reach.users(each))
                        found = level if is_sure else min(level, Mixing.POSSIBLE)
                        if found is level:
                            break
            self._known[path] = found
        return self._known[path]


def _mixing_in(module: Module) -> Mixing:
    for use in (use for word in _OTHER_PRECISIONS for use in module.uses(word)):
        is_of_arrays = syntax.root_name(use.node) in ("np", "numpy")
        is_a_variable = isinstance(use.node, ast.Name) and syntax.spelling(use.node) in ("half", "double")
        is_prose = isinstance(use.node, ast.Constant) and syntax.spelling(use.node) in ("half", "double")
        if not (is_of_arrays or is_a_variable or is_prose or _is_switched_off(use.call)):
            return Mixing.SHOWN
    if not module.libraries.isdisjoint(_TRAINERS):
        return Mixing.POSSIBLE
    has_data = not module.libraries.isdisjoint(_ARRAY_LIBRARIES) or any(map(module.uses, _LOADERS))
    return Mixing.DOUBLE_DATA if has_data else Mixing.NONE


def _is_switched_off(call: ast.Call | None) -> bool:
    switches = (
        [*call.args[:1], *(each.value for each in call.keywords if each.arg == "enabled")] if call else []
    )
    return any(isinstance(each, ast.Constant) and each.value is False for each in switches)


def plainest_exact_form(writes: list[Write], mixing: Mixing) -> Form:
    """For all the times that one site ran."""
    unproved = [
        (write, operand)
        for write in writes
        for operand in write.promoting
        if not _is_no_wider(operand, write.target, mixing)
    ]
    if mixing >= Mixing.POSSIBLE and any(write.twin_is_cast for write in writes):
        return Form.ON_A_CLONE
    if not unproved:
        return Form.PLAIN
    # Where an operand is broadcast, its gradient is summed in another precision after a cast.
    is_exact = all(
        write.op in _CASTS_BACK_EXACTLY and (operand.level is Grad.NO or operand.is_setting)
        for write, operand in unproved
    )
    return Form.CAST_BACK if is_exact else Form.ON_A_CLONE


def _is_no_wider(operand: Data, target: Data, mixing: Mixing) -> bool:
    if operand.kind is Kind.NUMBER or operand.is_number_by_use:
        return True
    if is_integral(operand.dtype):
        return not is_integral(target.dtype) or operand.dtype == target.dtype
    if operand.precision is target.precision or target.dtype == "float64":
        return True
    if mixing is Mixing.NONE:
        return operand.dtype != "float64"
    return mixing is Mixing.DOUBLE_DATA and _is_made_of_singles(operand.precision, target.precision)


def _is_made_of_singles(operand: Precision, target: Precision) -> bool:
    """Whether all that went into it is in single precision, or is the target itself."""
    seen, pending = {operand}, [operand]
    while pending:
        each = pending.pop()
        if each is not target and not each.is_single:
            if not each.sources:
                return False
            pending += set(each.sources) - seen
            seen.update(each.sources)
    return True
