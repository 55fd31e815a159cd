"""`DataParallel` and `DistributedDataParallel`."""

from __future__ import annotations

from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.libraries import torch_module
from autograd_fix.analysis.python import registry
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.values import Arguments, Const, Instance, Value, constant

DISTRIBUTED = "nn.DistributedDataParallel"
_BUFFER_SWITCHES = ("broadcast_buffers", "forward_sync_buffers")


@registry.native("nn.DataParallel", DISTRIBUTED)
class Wrapper(torch_module.Module):
    def initialise(self, m: Machine, instance: Instance, arguments: Arguments, at: Located) -> None:
        instance.built_at = m.spot(at)
        instance.put("module", arguments.get(0, "module") or m.fresh())
        for name in _BUFFER_SWITCHES:
            instance.put(name, arguments.keywords.get(name, Const(True)))

    def forward(self, m: Machine, instance: Instance, arguments: Arguments, at: Located) -> Value:
        if "module" not in instance.attributes:
            return super().forward(m, instance, arguments, at)
        result = m.call(instance.attributes["module"], arguments, at)
        m.events.on_wrapped_forward(instance, result, m.spot(at))
        return result


def broadcasts_buffers(wrapper: Instance) -> bool:
    switches = (constant(wrapper.attributes.get(name)) for name in _BUFFER_SWITCHES)
    return wrapper.native == DISTRIBUTED and all(switch is True for switch in switches)
