"""Facts that one CPU process cannot show: other devices, other ranks, and effects on flags."""

from __future__ import annotations

import re
from dataclasses import replace

from autograd_fix.facts.model import Form, Op

_NONE: frozenset[int] = frozenset()
_FIRST = frozenset({0})
_PASSES_THROUGH = (Form(_FIRST, flows=_FIRST),)

_FLAG_SETTERS = {"requires_grad_", "share_memory_", "detach_", "rename_"}
_MOVES = {"cuda", "xpu", "ipu", "mtia", "pin_memory", "as_subclass", "module_load", "coalesce", "to_dense"}
_EXPORTS = {"numpy", "storage", "untyped_storage"}
_FROM_MEMORY = {"from_numpy": "ndarray", "frombuffer": "buffer", "from_dlpack": "ext_tensor"}
_ANY_LENGTH = {"chunk", "unbind", "__iter__", "meshgrid", "broadcast_tensors", "where", "gradient", "nonzero"}
_MAY_SHARE = {
    "Tensor.reshape_as",
    "torch.histogramdd",
    "Tensor.__getitem__",
    "einops.rearrange",
    "einops.reduce",
    "einops.repeat",
}
_BOOKKEEPING = {
    "backward",
    "retain_grad",
    "record_stream",
    "register_hook",
    "register_post_accumulate_grad_hook",
}
_NOT_CALLED = re.compile(
    r"backward|share_memory_|from_file|record_stream|index|gru_cell|choose_qparams_optimized"
    r"|native_channel_shuffle|(fbgemm|mkldnn|quantized|cudnn|miopen|register|sparse_resize|sym_constrain)_.*"
)


def is_unsafe_to_call(name: str) -> bool:
    """These touch the system, need another device, or end the process on arguments that do not fit."""
    return _NOT_CALLED.fullmatch(name.rpartition(".")[2]) is not None


def amend(name: str, op: Op) -> Op:
    last_name = name.rpartition(".")[2]
    if last_name in _FLAG_SETTERS:
        cut = (Form(_FIRST, differentiable_outputs=_NONE),)
        return Op(op.params, cut if last_name == "detach_" else _PASSES_THROUGH, "self", layout="keeps")
    if last_name in _BOOKKEEPING:
        return Op(op.params, (Form(_FIRST, "other", differentiable_outputs=_NONE),))
    if last_name in _MOVES:
        return replace(op, forms=_PASSES_THROUGH, aliasing="maybe", layout="keeps")
    if last_name in _EXPORTS:
        return replace(op, forms=(Form(_FIRST, "other", differentiable_outputs=_NONE),), aliasing="detach")
    if last_name in _ANY_LENGTH or "split" in last_name or "chunk" in last_name or "unbind" in last_name:
        forms = tuple(
            replace(f, returns="tensors", outputs=1, differentiable_outputs=f.differentiable_outputs & _FIRST)
            if f.returns in ("tuple", "tensors")
            else f
            for f in op.forms
        )
        return replace(op, forms=forms)
    if name in ("Tensor.to", "Tensor.type"):
        return replace(op, dtype=None, aliasing="maybe")
    if name in _MAY_SHARE:
        # The pattern, index or shape decides between a view and a copy.
        return replace(op, aliasing="maybe")
    if name == "Tensor.new":
        return replace(op, aliasing="maybe", aliased=(1,))
    if last_name == "as_strided":
        return replace(op, aliasing="view")
    if last_name == "expand_as":
        return replace(op, aliasing="expand")
    if last_name == "instance_norm":
        # It writes only its running statistics, which are state.
        return replace(op, writes=(), under_no_grad=False)
    if last_name in ("resize_", "resize_as_") or name.startswith("torch.nn.init."):
        return replace(op, twin=None)
    if last_name == "set_":
        return replace(op, aliased=(0, 1))
    if name in ("torch.tensor", "torch.linspace", "torch.logspace"):
        return replace(op, allocates=True, pointwise=False)
    return op


def _collective(params: str, tensors: int, writes: tuple[int, ...], tracked: bool = False) -> Op:
    """Gloo fills the outputs of gathers and reduce-scatters with a copy, which counts as a write."""
    form = Form(frozenset(range(tensors)), "other", differentiable_outputs=_NONE)
    return Op(tuple(params.split()), (form,), writes=writes, tracked=tracked, under_no_grad=True)


_COLLECTIVES = {
    "all_reduce": _collective("tensor op group async_op", 1, (0,)),
    "broadcast": _collective("tensor src group async_op group_src", 1, (0,)),
    "reduce": _collective("tensor dst op group async_op group_dst", 1, (0,)),
    "recv": _collective("tensor src group tag group_src", 1, (0,)),
    "irecv": _collective("tensor src group tag group_src", 1, (0,)),
    "send": _collective("tensor dst group tag group_dst", 1, ()),
    "isend": _collective("tensor dst group tag group_dst", 1, ()),
    "all_gather": _collective("tensor_list tensor group async_op", 2, (0,), tracked=True),
    "all_gather_into_tensor": _collective("output_tensor input_tensor group async_op", 2, (0,), tracked=True),
    "all_gather_single": _collective("output_tensor input_tensor group async_op", 2, (0,), tracked=True),
    "reduce_scatter_single": _collective("output input op group async_op", 2, (0,), tracked=True),
    "gather": _collective("tensor gather_list dst group async_op group_dst", 2, (1,), tracked=True),
    "scatter": _collective("tensor scatter_list src group async_op group_src", 2, (0,)),
    "reduce_scatter": _collective("output input_list op group async_op", 2, (0,), tracked=True),
    "reduce_scatter_tensor": _collective("output input op group async_op", 2, (0,), tracked=True),
    "all_to_all": _collective("output_tensor_list input_tensor_list group async_op", 2, (0,)),
    "all_to_all_single": _collective(
        "output input output_split_sizes input_split_sizes group async_op", 2, (0,)
    ),
}

_BOTH, _FIRST = frozenset({0, 1}), frozenset({0})
SPARSE_OPS = {
    "torch.sparse.mm": Op(("mat1", "mat2"), (Form(_BOTH, flows=_BOTH, saves=((0, _BOTH), (1, _FIRST))),)),
    "torch.sparse.sum": Op(("input", "dim"), (Form(_FIRST, flows=_FIRST, saves=((0, _FIRST),)),)),
    "torch.sparse.softmax": Op(
        ("input", "dim"), (Form(_FIRST, flows=_FIRST, saves=((-1, _FIRST), (0, _FIRST))),)
    ),
}
"""The probe's samples are dense, so a test measures these on sparse ones."""

OTHER_OPS = {
    **SPARSE_OPS,
    **{f"torch.distributed.{name}": op for name, op in _COLLECTIVES.items()},
    **{
        f"torch.{name}": Op((param,), (Form(_NONE, differentiable_outputs=_NONE),), "detach", layout="keeps")
        for name, param in _FROM_MEMORY.items()
    },
}
