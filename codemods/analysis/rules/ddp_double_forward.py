"""`DistributedDataParallel` runs two forwards before one backward."""

from __future__ import annotations

from autograd_fix.analysis.libraries import torch_parallel, torch_parameters
from autograd_fix.analysis.rules.base import FaultRule
from autograd_fix.analysis.state.faults import Fault
from autograd_fix.analysis.state.frames import Spot
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import tensors_inside
from autograd_fix.analysis.state.tape import Backward
from autograd_fix.analysis.state.values import Instance, Value
from autograd_fix.findings import Doubt
from autograd_fix.rules import Rule


class DdpDoubleForward(FaultRule):
    rule = Rule.DDP_DOUBLE_FORWARD

    def __init__(self, m: Machine, faults: list[Fault]) -> None:
        super().__init__(m, faults)
        self._forwards: list[tuple[Instance, Value, Spot]] = []

    def on_wrapped_forward(self, wrapper: Instance, result: Value, spot: Spot) -> None:
        if self.m.mode.recording and torch_parallel.broadcasts_buffers(wrapper):
            self._forwards.append((wrapper, result, spot))

    def on_backward(self, backward: Backward) -> None:
        m, forwards, self._forwards = self.m, self._forwards, []
        first: dict[Instance, Spot] = {}
        for wrapper, result, spot in forwards:
            if wrapper not in first:
                if any(
                    node in backward.reached for _, data in tensors_inside(m, [result]) for node in data.nodes
                ):
                    first[wrapper] = spot
            elif not m.plan.follows_models or torch_parameters.has_buffers(m, wrapper):
                fault = self.report(spot)
                fault.backward, fault.doubt = backward, Doubt.RELEASE
                fault.evidence = [(first[wrapper], "this earlier forward saved the buffers")]
                fault.evidence += (
                    [(wrapper.built_at, "the model is wrapped here")] if wrapper.built_at else []
                )

    @staticmethod
    def describe(fault: Fault) -> str:
        return "a second DDP forward overwrites buffers that the first saved"
