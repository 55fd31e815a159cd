"""Which functions are probed, and the signatures and arguments that cannot be guessed."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import einops
import torch

from tools.torch_probe import signatures
from tools.torch_probe.samples import SIZE, Arguments, floats, integers
from tools.torch_probe.signatures import Signature

_NAMESPACES = {
    "torch": (torch, ""),
    "torch.nn.functional": (torch.nn.functional, ""),
    "torch.nn.init": (torch.nn.init, ""),
    "torch.linalg": (torch.linalg, "linalg_"),
    "torch.fft": (torch.fft, "fft_"),
    "torch.special": (torch.special, "special_"),
}
_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
_BINARY = [f"__{side}{name}__" for name in _ARITHMETIC.split() for side in ("", "r", "i")]
_BINARY += [f"__{name}__" for name in ("eq", "ne", "lt", "le", "gt", "ge", "contains")]
_UNARY = [f"__{name}__" for name in ("neg", "pos", "abs", "invert", "len", "reversed", "iter")]
_PROPERTIES = "T mT H mH real imag data shape ndim dtype device layout requires_grad is_leaf is_cuda is_cpu"
_CASTS = "float double half bfloat16 long int short char byte bool cfloat cdouble chalf"
_ATEN_NAMES = {
    "logsigmoid": "log_sigmoid",
    "ndimension": "dim",
    "nelement": "numel",
    "spmm": "mm",
    "dsmm": "mm",
}

_FACTORY = "*, dtype=None, device=None, requires_grad=False, pin_memory=False"
_POOL = (
    "input, kernel_size: int, stride=None, padding=0, dilation=1, ceil_mode=False, return_indices: bool=False"
)
_FRACTIONAL = "input, kernel_size: int, output_size=None, output_ratio=None, return_indices: bool=False"
_SIGNATURES: dict[str, list[str]] = {
    **{f"Tensor.{name}": ["self, other", "self, other: number"] for name in _BINARY},
    **{f"Tensor.{name}": ["self"] for name in _UNARY + _PROPERTIES.split()},
    **{f"Tensor.{name}": ["self, *, memory_format=None"] for name in [*_CASTS.split(), "cpu"]},
    **{f"Tensor.{name}": ["self"] for name in ("dim", "ndimension", "numel", "nelement", "element_size")},
    **{f"Tensor.{name}": ["self"] for name in ("data_ptr", "storage_offset", "is_contiguous", "get_device")},
    **{f"torch.nn.functional.max_pool{n}d": [_POOL] for n in (1, 2, 3)},
    **{f"torch.nn.functional.fractional_max_pool{n}d": [_FRACTIONAL] for n in (2, 3)},
    **{
        f"torch.nn.functional.adaptive_max_pool{n}d": ["input, output_size: int, return_indices: bool=False"]
        for n in (1, 2, 3)
    },
    "Tensor.__getitem__": ["self, index", "self, index: int"],
    "Tensor.__setitem__": [f"self, index{i}, value{v}" for i in ("", ": int") for v in ("", ": number")],
    "Tensor.size": ["self, dim=None"],
    "Tensor.stride": ["self, dim=None"],
    "Tensor.tolist": ["self"],
    "Tensor.to": ["self, dtype: other, non_blocking=False, copy=False, *, device=None, memory_format=None"],
    "Tensor.type": ["self, dtype: other, non_blocking=False"],
    "Tensor.new": ["self, *size: ints, device=None"],
    "Tensor.new_tensor": [f"self, data, {_FACTORY}"],
    "Tensor.split": ["self, split_size: int, dim: int=0"],
    "Tensor.unflatten": ["self, dim: int, sizes: ints"],
    "Tensor.nonzero": ["self, *, as_tuple: bool=False"],
    "torch.nonzero": ["input, *, out=None, as_tuple: bool=False"],
    "torch.tensor": [f"data, {_FACTORY}"],
    "torch.as_tensor": ["data, dtype=None, device=None"],
    "torch.asarray": ["obj, *, dtype=None, device=None, copy: bool=None, requires_grad=False"],
    "torch.numel": ["input"],
    "torch.is_tensor": ["obj"],
    "torch.einsum": [f"equation: str, {operands}" for operands in ("a", "a, b", "a, b, c")],
    "torch.unique": [
        "input, sorted=True, return_inverse: bool=False, return_counts: bool=False, dim=None",
    ],
    "torch.unique_consecutive": ["input, return_inverse: bool=False, return_counts: bool=False, dim=None"],
    "einops.rearrange": ["tensor, pattern: str"],
    "einops.repeat": ["tensor, pattern: str"],
    "einops.reduce": ["tensor, pattern: str, reduction: str"],
    "einops.einsum": ["a, pattern: str", "a, b, pattern: str", "a, b, c, pattern: str"],
}

_LENGTHS = torch.full((SIZE,), SIZE)
_PAIR = floats(2)[:, :2].contiguous()
_PROJECTIONS = {
    "embed_dim_to_check": SIZE,
    "num_heads": 2,
    "in_proj_weight": torch.cat([floats(2)] * 3),
    "in_proj_bias": torch.cat([floats(1)] * 3),
    "bias_k": None,
    "bias_v": None,
    "dropout_p": 0.0,
    "out_proj_weight": floats(2),
    "out_proj_bias": floats(1),
}


def _unpooling(dimensions: int) -> Arguments:
    rank = dimensions + 2
    return {"input": floats(rank), "indices": integers(rank)}


def _cell(gates: int) -> Arguments:
    return {"w_ih": torch.cat([floats(2)] * gates), "w_hh": torch.cat([floats(2, 1)] * gates)}


ARGUMENTS: dict[str, Arguments] = {
    "item": {"self": floats(0)},
    "__contains__": {"self": floats(1)},
    "is_nonzero": {"self": floats(0), "input": floats(0)},
    "rearrange": {"pattern": "a b ... -> b a ..."},
    "embedding": {"input": integers(2), "indices": integers(2), "weight": floats(2)},
    "embedding_bag": {
        "input": integers(1),
        "indices": integers(1),
        "weight": floats(2),
        "offsets": torch.tensor([0, 2]),
    },
    "cross_entropy": {"input": floats(2), "target": integers(1)},
    "batch_norm": {"training": True},
    "instance_norm": {"use_input_stats": True},
    "interpolate": {"scale_factor": 2.0},
    "upsample": {"scale_factor": 2.0},
    "upsample_nearest": {"scale_factor": 2.0},
    "upsample_bilinear": {"scale_factor": 2.0},
    "grid_sample": {"input": floats(4), "grid": floats(4)[..., :2].contiguous()},
    "grid_sampler": {"input": floats(4), "grid": floats(4)[..., :2].contiguous()},
    "affine_grid": {"theta": floats(3)[:, :2, :3].contiguous(), "size": [SIZE] * 4},
    "affine_grid_generator": {"theta": floats(3)[:, :2, :3].contiguous(), "size": [SIZE] * 4},
    "scaled_dot_product_attention": {
        "query": floats(4),
        "key": floats(4, 1),
        "value": floats(4, 2),
        "attn_mask": floats(2) > -9,
    },
    "multi_head_attention_forward": _PROJECTIONS,
    "ctc_loss": {
        "log_probs": floats(3),
        "targets": integers(2)[:, :2].contiguous(),
        "input_lengths": _LENGTHS,
        "target_lengths": _LENGTHS // 2,
    },
    "addbmm_": {"self": floats(2), "batch1": floats(3), "batch2": floats(3, 1)},
    "fold": {"output_size": (3, 3), "kernel_size": 2},
    "cross": {
        "self": floats(2)[:, :3].contiguous(),
        "input": floats(2)[:, :3].contiguous(),
        "other": floats(2, 1)[:, :3].contiguous(),
    },
    **{f"atleast_{n}d": {"tensors": [floats(2)]} for n in (1, 2, 3)},
    "addbmm": {"batch1": floats(3), "batch2": floats(3, 1)},
    "grid_sampler_2d": {"input": floats(4), "grid": floats(4)[..., :2].contiguous()},
    "view_as_complex": {"input": _PAIR},
    "stft": {"return_complex": True},
    "multinomial": {"num_samples": 2},
    "as_strided": {"size": [2, 2], "stride": [1, 2]},
    "as_strided_": {"size": [2, 2], "stride": [1, 2]},
    "lstm_cell": _cell(4),
    "gru_cell": _cell(3),
    **{f"fractional_max_pool{n}d{end}": {"output_size": 2} for n in (2, 3) for end in ("", "_with_indices")},
    "constant_pad_nd": {"pad": [1, 1]},
    "sparse_": {"sparsity": 0.5},
    **{f"max_unpool{n}d": _unpooling(n) for n in (1, 2, 3)},
}
"""By a function's last name: values for the parameters that it has."""

_ARGUMENTS_BY_FULL_NAME: dict[str, Arguments] = {
    "torch.nn.functional.unfold": {"input": floats(4), "kernel_size": 2},
    "einops.repeat": {"pattern": "... -> 2 ..."},
    "einops.reduce": {"pattern": "a ... -> ...", "reduction": "sum"},
}


@dataclass(frozen=True)
class Target:
    name: str
    function: Callable[..., Any]
    signatures: list[Signature]
    aten_name: str

    @property
    def last_name(self) -> str:
        return self.name.rpartition(".")[2]

    def fixed_arguments(self, signature: Signature) -> Arguments:
        if self.last_name == "einsum":
            patterns = {2: "i j -> j i", 3: "i j, j k -> i k", 4: "i j, j k, k l -> i l"}
            return dict.fromkeys(("equation", "pattern"), patterns[len(signature)])
        return _ARGUMENTS_BY_FULL_NAME.get(self.name) or ARGUMENTS.get(self.last_name, {})


def _target(name: str, function: Any, prefix: str = "") -> Target:
    last_name = name.rpartition(".")[2]
    aten_name = _ATEN_NAMES.get(last_name, prefix + last_name)
    if name in _SIGNATURES:
        found = [signatures.parse(text) for text in _SIGNATURES[name]]
    elif inspect.isfunction(function):
        found = [signatures.from_python(function)]
    else:
        found = signatures.from_schemas(aten_name, method=name.startswith("Tensor."))
    return Target(name, function, found, aten_name)


def _is_tensor_function(namespace: str, function: Any) -> bool:
    """Keeps out the functions that change torch's settings, touch files or wrap other functions."""
    if not inspect.isfunction(function):
        return inspect.isbuiltin(function)
    if namespace == "torch":
        return function.__module__ in ("torch.functional", "torch._lowrank")
    return function.__module__ == namespace


def targets() -> Iterator[Target]:
    for name in sorted({*_BINARY, *_UNARY, "__getitem__", "__setitem__", *dir(torch.Tensor)}):
        member = getattr(torch.Tensor, name, None)
        if name in _PROPERTIES.split():
            yield _target(f"Tensor.{name}", operator.attrgetter(name))
        elif name == "__iter__":
            yield _target("Tensor.__iter__", tuple)
        elif name == "__imatmul__":
            yield _target("Tensor.__imatmul__", operator.imatmul)
        elif callable(member) and (not name.startswith("_") or f"Tensor.{name}" in _SIGNATURES):
            yield _target(f"Tensor.{name}", member)
    for namespace, (module, prefix) in _NAMESPACES.items():
        for name, function in sorted(vars(module).items()):
            full_name = f"{namespace}.{name}"
            if not name.startswith("_") and (
                full_name in _SIGNATURES or _is_tensor_function(namespace, function)
            ):
                target = _target(full_name, function, prefix)
                if namespace == "torch.nn.init" and hasattr(module, f"{name}_"):
                    # A deprecated spelling, which hides its signature.
                    target = replace(target, signatures=[signatures.from_python(getattr(module, f"{name}_"))])
                if target.signatures:
                    yield target
    for name in ("einsum", "rearrange", "reduce", "repeat"):
        yield _target(f"einops.{name}", getattr(einops, name))
