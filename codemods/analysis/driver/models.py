"""Which of a training run's models, and of the calls that built them, the next round follows."""

from __future__ import annotations

from autograd_fix.analysis.state.machine import Machine, Plan, Scope
from autograd_fix.analysis.state.tensors import Data, Grad


def ask_for_models(m: Machine, plan: Plan) -> None:
    """Only a suspicion pays for following a model. What built one is followed if that may raise one."""
    reached = [node for backward in m.tape.backwards for node in backward.reached if node.deferred]
    built = _builders(m)
    plan.demanded.update(built)
    faults = [fault for fault in m.events.faults if fault.rule.is_of_training]
    stale = {node for fault in faults if fault.stale for node in fault.stale.nodes}
    updates = [write.time for write in m.tape.writes if write.target.base.is_buffer]
    for backward in m.tape.backwards if updates else ():
        forwards = (node for node in backward.reached if node.deferred and node.model)
        stale.update(node for node in forwards if any(node.time < time < backward.time for time in updates))
    if stale or faults:
        # The other calls of these models give their weights the gradients that a step needs.
        models = {node.model for node in stale}
        plan.scope = Scope.MODELS
        plan.demanded.update(
            key
            for node in reached
            if (node in stale and node.level >= Grad.LIKELY) or (node.model and node.model in models)
            for key in node.deferred
        )
        plan.demanded.update(key for step in m.tape.steps for key in step.deferred)


def _builders(m: Machine) -> set[int]:
    """The deferred calls that made a trained model."""
    reached = (node for backward in m.tape.backwards for node in backward.reached)
    return {
        key
        for node in reached
        if isinstance(node.model, Data) and node.model.weights
        for key in node.deferred
    }
