"""`torch.distributions`."""

from __future__ import annotations

from autograd_fix import facts
from autograd_fix.analysis.autograd import op_calls
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.python import registry, unresolved
from autograd_fix.analysis.state import views
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import escape
from autograd_fix.analysis.state.tensors import Data
from autograd_fix.analysis.state.values import NONE, Arguments, Const, Instance, Method, Table, Value

_METHODS = ("log_prob", "sample", "rsample", "entropy", "cdf", "icdf")
_NORMALISED_BY = {"logits": "torch.logsumexp", "probs": "torch.nn.functional.normalize"}
"""Ops that save as the constructor of a categorical distribution does: they keep their input."""
_KEPT_AS_GIVEN = ("loc", "scale", "rate")


@registry.native("distributions.*")
class Distribution(registry.Native):
    def name_of(self, dotted: str) -> str | None:
        last = dotted.rpartition(".")[2]
        return (
            f"distributions.{last}"
            if dotted.startswith("torch.distributions.") and last[0].isupper()
            else None
        )

    def initialise(self, m: Machine, instance: Instance, arguments: Arguments, at: Located) -> None:
        found = _facts(instance)
        names = [*(found.init_params if found else ()), *map(str, range(len(arguments.values)))]
        given = dict(zip(names, arguments.values, strict=False)) | arguments.keywords
        for name, op_name in _NORMALISED_BY.items() if "Categorical" in str(instance.native) else ():
            if name in given and m.tensors(given[name]) and (op := facts.op(op_name)):
                node = arguments.nodes.get(name) or arguments.nodes.get(
                    names.index(name) if name in names else -1
                )
                operands = Arguments([given[name], Const(-1)], nodes={0: node} if node else {})
                given[name] = op_calls.apply(m, str(instance.native), op, operands, at)
        instance.children = m.table(given)
        instance.adopt(instance.children)

    def attribute(self, m: Machine, instance: Instance, name: str, at: Located) -> Value | None:
        if instance.children is None:
            return None
        if name in _METHODS:
            return Method(instance, name)
        given = instance.children.entries if isinstance(instance.children, Table) else {}
        if name in _KEPT_AS_GIVEN and name in given:
            escape(m, [given[name]], at)
            return given[name]
        logits = given.get("logits")
        # Through `softmax` or `sigmoid`, which save alike. One class clamps the result afterwards.
        is_saved = name == "probs" and instance.native != "distributions.ContinuousBernoulli"
        if is_saved and logits is not None and (softmax := facts.op("torch.softmax")):
            probs = op_calls.apply(m, "torch.softmax", softmax, Arguments([logits, Const(-1)]), at)
            escape(m, [probs], at)  # the distribution samples from it
            return probs
        return unresolved.call_escaping(m, Arguments([instance.children]), at)

    def call_method(
        self, m: Machine, instance: Instance, name: str, arguments: Arguments, at: Located
    ) -> Value:
        found, given = _facts(instance), instance.children
        if found is None or name not in found.methods or not isinstance(given, Table):
            result = unresolved.call(m, None, arguments.after(given or NONE), at)
            return views.detached(result) if name == "sample" and isinstance(result, Data) else result
        bound = Arguments(keywords={str(key): value for key, value in given.entries.items()})
        if name == "log_prob" and (value := arguments.get(0, "value")):
            bound.keywords["value"] = value
            bound.nodes = {"value": arguments.nodes[0]} if 0 in arguments.nodes else {}
        return op_calls.compute(m, op_calls.prepare(m, name, found.methods[name], bound, at))


def _facts(instance: Instance) -> facts.DistributionType | None:
    return facts.distribution((instance.native or "").partition(".")[2])
