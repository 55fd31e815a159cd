"""Torch's own layers, from their facts."""

from __future__ import annotations

import ast
import re
from dataclasses import replace
from functools import cache

from autograd_fix import facts
from autograd_fix.analysis.autograd import op_calls, op_options
from autograd_fix.analysis.autograd.writes import overwrite, write_at
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.libraries import torch_module, torch_parameters
from autograd_fix.analysis.python import registry
from autograd_fix.analysis.state import graph
from autograd_fix.analysis.state.guards import Unknown
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.tape import How
from autograd_fix.analysis.state.tensors import Data, Grad, Kind, Origin
from autograd_fix.analysis.state.values import (
    Arguments,
    Const,
    Flag,
    Instance,
    Scalar,
    Value,
    constant,
    options,
)

_STATISTICS = ("running_mean", "running_var")
_WEIGHT = re.compile(r"(in_proj_)?weight(_[ih]h(_l\d)?)?$")


@registry.native("nn.*")
class Layer(torch_module.Module):
    def ignores(self, name: str, argument: int | str) -> bool:
        return argument in _sizes(name)

    def initialise(self, m: Machine, instance: Instance, arguments: Arguments, at: Located) -> None:
        instance.built_at, kind = m.spot(at), torch_parameters.layer_type(instance)
        if kind is not None and kind.call is not None and kind.call.variants:
            positions = {name: position for position, name in enumerate(kind.init_params)}
            instance.variant = op_options.variant(
                kind.call, lambda name: arguments.get(positions[name], name)
            )
        position = None if kind is None or kind.call is None else kind.call.inplace_flag
        if position is None:
            return
        setting = arguments.get(position, "inplace")
        if setting is None:
            setting = Const(False) if arguments.more_keywords is None else Scalar()
        if (instance.native or "")[3:] in m.frame.module.switched_layers and not constant(setting):
            is_in_that_model = m.paths.pick("switched on", 2, Unknown.SETTING)
            flag = m.flag(m.frame.module.switched_layers[(instance.native or "")[3:]])
            setting = m.join(zip(is_in_that_model, (flag, setting), strict=True))
            instance.watched |= flag.watched
        setting = op_calls.as_flag(m, setting, arguments.nodes.get(position), at)
        instance.put("inplace", setting)
        if isinstance(at, ast.expr) and any(type(each) is Const and each.value for each in options(setting)):
            instance.watched |= m.flag(at).watched  # a constant has no flag to bring the layer under study
        m.sites.flags_built += [option for option in options(setting) if isinstance(option, Flag)]

    def attribute(self, m: Machine, instance: Instance, name: str, at: Located) -> Value | None:
        kind, inherited = torch_parameters.layer_type(instance), super().attribute(m, instance, name, at)
        if kind is None or inherited is not None:
            return inherited
        if name == "weight" and instance.has_computed_weight:
            return m.fresh(Kind.TENSOR, Grad.MAYBE, Origin.STATE)
        if (_WEIGHT.match(name) or name == "bias") and (weight := torch_parameters.weights(m, instance, at)):
            return graph.parameter(m, at, weight.grad) if name == "bias" else weight
        if name in _STATISTICS:
            return m.fresh(Kind.TENSOR, Grad.NO, Origin.STATE)
        return Scalar() if name in kind.init_params else None

    def forward(self, m: Machine, instance: Instance, arguments: Arguments, at: Located) -> Value:
        kind = torch_parameters.layer_type(instance)
        if kind is None or kind.call is None:
            return super().forward(m, instance, arguments, at)
        weights = torch_parameters.weights(m, instance, at)
        call = op_calls.prepare(m, instance.native or "", kind.call, arguments, at, weights)
        if instance.variant is not None:
            call.form = replace(call.form, saves=instance.variant.saves, cuda_saves=())
            if instance.variant.writes_weight and weights is not None:
                _renormalise(m, weights, at)
        setting = instance.attributes.get("inplace") if kind.call.inplace_flag is not None else None
        return op_calls.compute(m, call) if setting is None else op_calls.with_flag(m, call, setting)


@cache
def _sizes(name: str) -> frozenset[int | str]:
    """The arguments that change nothing of what the layer saves, returns or holds."""
    kind = facts.layer(name.removeprefix("nn."))
    if kind is None or kind.call is None or "Loss" in name or "Transformer" in name:
        return frozenset()
    return frozenset(
        key
        for pair in enumerate(kind.init_params)
        if pair[1] not in ("inplace", *(each.option for each in kind.call.variants))
        for key in pair
    )


def _renormalise(m: Machine, weights: Data, at: Located) -> None:
    """`max_norm` rewrites the rows that are looked up, outside the graph. That is no step of training."""
    write = write_at(m, at, How.OTHER, "max_norm")
    write.recording, write.is_renormalising = False, True
    overwrite(m, weights, write)
