"""The facts of each class in `torch.nn`, from an instance in training mode."""

from __future__ import annotations

import functools
import inspect
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from autograd_fix.facts.model import LayerType
from tools.torch_probe import catalogue, cuda, measure, ops, samples, signatures, variants
from tools.torch_probe.measure import Call
from tools.torch_probe.samples import SIZE, Arguments, floats, integers
from tools.torch_probe.signatures import Signature

_NOT_LAYERS = {"Module", "Container", "Sequential", "DataParallel", "RNNBase", "RNNCellBase"}
_NOT_LAYERS |= {"ModuleList", "ModuleDict", "ParameterList", "ParameterDict"}
_INIT_BY_NAME: Arguments = {
    **dict.fromkeys(("kernel_size", "output_size", "nhead", "num_heads", "num_groups", "groups", "size"), 2),
    **dict.fromkeys(("upscale_factor", "downscale_factor", "norm_type"), 2),
    **dict.fromkeys(("padding", "num_layers", "dim"), 1),
    "unflattened_size": (2, 2),
    "cutoffs": [2],
    "threshold": 0.2,
}
_SMALL = {"d_model": SIZE, "nhead": 2, "dim_feedforward": SIZE}
_INIT: dict[str, Arguments] = {
    "Fold": {"output_size": (3, 3)},
    "Transformer": {**_SMALL, "num_encoder_layers": 1, "num_decoder_layers": 1},
    "TransformerEncoderLayer": _SMALL,
    "TransformerDecoderLayer": _SMALL,
    **{name: {"scale_factor": 2} for name in ("Upsample", "UpsamplingNearest2d", "UpsamplingBilinear2d")},
    **{f"FractionalMaxPool{n}d": {"output_size": 2} for n in (2, 3)},
    **{name: {"input_size": SIZE, "hidden_size": SIZE} for name in ("RNN", "GRU", "LSTM")},
}
_STATE = floats(3)[:1].clone()
_INPUTS: dict[str, Arguments] = {
    "Embedding": {"input": integers(2)},
    "EmbeddingBag": {"input": integers(2)},
    "CrossEntropyLoss": catalogue.ARGUMENTS["cross_entropy"],
    "CTCLoss": catalogue.ARGUMENTS["ctc_loss"],
    "AdaptiveLogSoftmaxWithLoss": {"target_": integers(1)},
    "RNN": {"input": floats(3), "hx": _STATE},
    "GRU": {"input": floats(3), "hx": _STATE},
    "LSTM": {"input": floats(3), "hx": (_STATE, _STATE)},
    "LSTMCell": {"hx": (floats(2, 1), floats(2, 2))},
    **{f"MaxUnpool{n}d": catalogue.ARGUMENTS[f"max_unpool{n}d"] for n in (1, 2, 3)},
}


def probe_all() -> dict[str, LayerType]:
    return {
        name: _probe(name, cls)
        for name, cls in sorted(vars(nn).items())
        if inspect.isclass(cls) and issubclass(cls, nn.Module) and name not in _NOT_LAYERS
    }


def _init_signature(cls: type[nn.Module]) -> Signature:
    if issubclass(cls, nn.RNNBase):
        # These take `*args` and hand them to their base class, after its `mode`.
        base = signatures.from_python(nn.RNNBase.__init__)[2:]
        extra = (signatures.Param("nonlinearity", "str", False),) if cls is nn.RNN else ()
        return base[:3] + extra + base[3:]
    return tuple(p for p in signatures.from_python(cls.__init__)[1:] if not p.starred)


def _build(name: str, cls: type[nn.Module], **changes: Any) -> nn.Module:
    arguments = {p.name: _INIT_BY_NAME.get(p.name, SIZE) for p in _init_signature(cls) if p.required}
    for part in ("Encoder", "Decoder"):
        if name == f"Transformer{part}":
            arguments[f"{part.lower()}_layer"] = getattr(nn, f"{name}Layer")(**_SMALL)
    torch.default_generator.manual_seed(0)
    return cls(**{**arguments, **_INIT.get(name, {}), **changes})


def _calls(name: str, module: nn.Module, signature: Signature) -> list[Call]:
    positions = {param.name: index for index, param in enumerate(signature)}
    function = functools.partial(signatures.invoke, module, signature)
    required = {param.name for param in signature if param.required}
    fixed = {key: value for key, value in _INPUTS.get(name, {}).items() if key in required}
    found: list[Call] = []
    for rank in (2, 3, 4, 5, 1):
        if found and rank in (5, 1):
            break
        calls = (Call(function, a, positions) for a in samples.guesses(signature, rank, torch.float32, fixed))
        if call := next((call for call in calls if call.run() is not None), None):
            # A lazy layer has its weights only now.
            found.append(replace(call, weights=list(module.parameters())))
    return found


def _forward_signature(module: nn.Module) -> Signature:
    return tuple(
        replace(param, kind="tensor")
        if param.name == "hx" or (param.required and param.kind == "other")
        else param
        for param in signatures.from_python(module.forward)
    )


def sample_calls(name: str) -> tuple[nn.Module, list[Call]]:
    module = _build(name, getattr(nn, name))
    shapes = ops.with_optional_tensors(_forward_signature(module))
    return module, [call for signature in shapes for call in _calls(name, module, signature)]


def _probe(name: str, cls: type[nn.Module]) -> LayerType:
    init_params = tuple(param.name for param in _init_signature(cls))
    module = _build(name, cls)
    forward = _forward_signature(module)
    sampled = [(s, calls) for s in ops.with_optional_tensors(forward) if (calls := _calls(name, module, s))]
    if name.startswith("Adaptive") and "Pool" in name:
        # Pooling to one element takes another path, a mean, which saves nothing.
        sampled[0][1].extend(_calls(name, _build(name, cls, output_size=1), forward))
    op = None
    if sampled:
        op = cuda.add_saves(name, ops.describe(ops.merge_signatures([forward]), sampled))
        op = replace(
            op,
            variants=variants.find(
                _defaults(cls),
                cls.__doc__ or "",
                [(sampled[0][1][0], functools.partial(_with, name, cls, forward))],
            ),
        )
        if op.aliasing == "fresh" and _passes_input_when_idle(module, sampled[0][1]):
            op = replace(op, aliasing="maybe")
        if "inplace" in init_params:
            flagged = _calls(name, _build(name, cls, inplace=True), forward)[0]
            op = replace(
                op, inplace_flag=init_params.index("inplace"), inplace_saves=measure.form(flagged).saves
            )
    return LayerType(init_params, op, bool(list(module.parameters())), bool(list(module.buffers())))


def _passes_input_when_idle(module: nn.Module, calls: list[Call]) -> bool:
    module.eval()
    return measure.aliasing(calls, ())[0] != "fresh"


def _defaults(cls: type[nn.Module]) -> Arguments:
    owner = nn.RNNBase if issubclass(cls, nn.RNNBase) else cls
    return {name: param.default for name, param in inspect.signature(owner.__init__).parameters.items()}


def _with(name: str, cls: type[nn.Module], forward: Signature, option: str, value: Any) -> Call | None:
    """A call to the layer as it is built with this option."""
    # A mode of padding needs something to pad.
    extra = {"padding": 1} if option == "padding_mode" else {}
    try:
        module = _build(name, cls, **{option: value}, **extra)
    except (TypeError, ValueError, RuntimeError, AssertionError):
        return None
    is_frozen = not any(each.requires_grad for each in module.parameters())
    calls = _calls(name, module, forward)
    return replace(calls[0], weights=()) if calls and is_frozen else next(iter(calls), None)
