"""From the name of a graph node, such as `ReluBackward0`, to the op that users wrote."""

from __future__ import annotations

import re

from autograd_fix import facts
from autograd_fix.facts import RESULT, Op

_KERNEL_PREFIX = re.compile(r"^(?:cudnn|native|mkldnn|miopen|thnn|slow|unsafe|safe)_")
_NAMESPACES = ("torch.nn.functional", "torch", "Tensor", "torch.linalg", "torch.fft", "torch.special")
_SPELLED = {
    "linalg_vector_norm": "norm",
    "frobenius_norm": "norm",
    "rnn_layer": "lstm",
    "reshape_alias": "reshape",
    "slice": "narrow",
}
_FAMILIES = {
    "linear": "linear addmm mm bmm matmul t",
    "conv": "conv convolution convtranspose",
    "norm": "norm vectornorm normalize",
    "softmax": "softmax softmin",
    "loss": "crossentropy crossentropyloss nllloss logsoftmax",
    "mse": "mseloss",
    "attention": "scaleddotproductattention multiheadattention",
    "rnn": "rnn lstm gru",
    "div": "div truediv divide",
    "index": "index getitem",
    "relu": "relu threshold",
    "maxpool": "maxpool maxpoolwithindices",
}
_FAMILY_OF = {name: family for family, names in _FAMILIES.items() for name in names.split()}
_OPERATORS = {"add": "+=", "sub": "-=", "mul": "*=", "div": "/=", "pow": "**="}
ITEM_ASSIGNMENTS = ("copy_slices", "index_put", "index_put_impl")


def op_name(node: str) -> str:
    """`LogSoftmaxBackward0` and `LogSoftmax` both give `log_softmax`."""
    bare = re.sub(r"Backward(?:s|[0-9]*)$", "", node.rpartition("::")[2])
    name = _KERNEL_PREFIX.sub("", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", bare).lower())
    name = re.sub(r"([123])_d", r"\1d", name)
    if name.startswith(("scaled_dot_product", "flash_attention", "efficient_attention")):
        return "scaled_dot_product_attention"
    if "Backward" not in node and name not in _SPELLED and _facts(name) is None:
        name = re.sub(r"[0-9]$", "", name)  # the number of an overload, as in `Max1`
    return _SPELLED.get(name, name)


def op_of(name: str) -> str:
    """The op that a function or a layer runs: `ReLU` gives `relu`, and `LogSoftmax` gives `log_softmax`."""
    return name.lower() if _facts(name.lower()) else op_name(name.replace("LU", "lu"))


def family(name: str) -> str:
    """One word for an op, its layer and its kernels: `Conv2d`, `F.conv2d` and `convolution`."""
    bare = re.sub(r"[123]d|[^a-z0-9]", "", op_of(name.rpartition(".")[2]))
    return _FAMILY_OF.get(bare, bare)


def _facts(name: str) -> Op | None:
    bare = re.sub(r"^(?:linalg|fft|special)_", "", name)
    return next((op for namespace in _NAMESPACES if (op := facts.op(f"{namespace}.{bare}"))), None)


def saves_its_output(name: str) -> bool:
    op = _facts(name)
    if op is None:
        return name == "rnn"
    saves = [*op.inplace_saves, *(save for form in op.forms for save in form.saves + form.cuda_saves)]
    return name in ("lstm", "threshold", "scaled_dot_product_attention") or (
        name != "pow" and any(kept == RESULT for kept, _ in saves)
    )


def is_view(name: str) -> bool:
    op = _facts(name)
    return name == "reshape" or (op is not None and op.aliasing in ("view", "multi", "expand"))


def in_place_spellings(name: str) -> tuple[str, ...]:
    """How a write that leaves this node on its target looks in source."""
    method = [f".{name}_("] if facts.op(f"Tensor.{name}_") else []
    return (*([_OPERATORS[name]] if name in _OPERATORS else []), *method)


def may_name_the_maker(node: str) -> bool:
    """For a saved input, old releases name the op that made it, and 2.13 its latest writer.

    The releases that still say `Backward` are of both kinds.
    """
    return "Backward" in node
