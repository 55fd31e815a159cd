"""The facts of one function or method, from its samples and from aten's schemas."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

import torch

from autograd_fix.facts.model import Form, Op, Returns
from tools.torch_probe import catalogue, cuda, declared, measure, samples, signatures, variants
from tools.torch_probe.catalogue import Target
from tools.torch_probe.measure import Call
from tools.torch_probe.signatures import Param, Signature

_USUAL = [(2, torch.float32), (3, torch.float32), (4, torch.float32)]
_UNUSUAL = [(1, torch.float32), (5, torch.float32), (2, torch.int64), (1, torch.int64), (2, torch.complex64)]
_UNUSUAL += [(2, torch.float64)]


def probe_all() -> dict[str, Op]:
    targets = {target.name: target for target in catalogue.targets()}
    return {**{name: probe(target, targets) for name, target in targets.items()}, **declared.OTHER_OPS}


def sample_calls(target: Target) -> list[Call]:
    op = merge_signatures(target.signatures)
    shapes = [] if declared.is_unsafe_to_call(target.name) else _variants(target)
    return [call for signature in shapes for call in _calls(target, signature, op)]


def probe(target: Target, targets: dict[str, Target]) -> Op:
    op = merge_signatures(target.signatures)
    shapes = [] if declared.is_unsafe_to_call(target.name) else list(_variants(target))
    sampled = [(s, calls) for s in shapes if (calls := _calls(target, s, op))]
    if not sampled:
        return declared.amend(target.name, _from_schemas(target, op))
    op = describe(op, sampled)
    calls = [call for _, found in sampled for call in found]
    writes = sorted(measure.written(calls[0]) | _written_by_schema(target))
    if writes:
        op = _describe_write(replace(op, writes=tuple(writes)), target, targets, sampled)
    elif op.aliasing == "self" or (op.aliasing == "fresh" and _aliases_by_schema(target)):
        op = replace(op, aliasing="maybe")
    if "inplace" in op.params:
        flagged = replace(calls[0], arguments={**calls[0].arguments, "inplace": True})
        op = replace(op, inplace_flag=op.params.index("inplace"), inplace_saves=measure.form(flagged).saves)
    if not writes:
        by_rank = sorted(sampled[0][1], key=_rank, reverse=True)
        usual: list[tuple[Call, variants.Change]] = [
            (call, functools.partial(_with, call, op)) for call in by_rank
        ]
        op = replace(op, variants=variants.find(_defaults(target), _documentation(target), usual))
    if not writes and target.name.count(".") == 1 and target.name.startswith("torch."):
        op = replace(op, is_lowered=_under_autocast(target.last_name, calls[0]) == "lowers")
    from_nothing = not calls[0].tensors and not any(form.flows for form in op.forms)
    from_shape = target.last_name.startswith("new") or target.last_name.endswith("_like")
    op = replace(op, allocates=op.forms[0].returns == "tensor" and (from_nothing or from_shape))
    return declared.amend(target.name, cuda.add_saves(target.last_name, op))


def _rank(call: Call) -> int:
    return max((each.dim() for each in samples.tensors_in(list(call.arguments.values()))), default=0)


def merge_signatures(overloads: Sequence[Signature]) -> Op:
    """One list of parameters for all overloads: the longest one's, then the others' keywords."""
    positional = [[param for param in overload if not param.keyword_only] for overload in overloads]
    longest = max(positional, key=len, default=[Param("self", "tensor")])
    names = [param.name for param in longest]
    synonyms = {
        p.name: index for params in positional for index, p in enumerate(params) if p.name not in names
    }
    keywords = [p.name for overload in overloads for p in overload if p.name not in (*names, *synonyms)]
    keywords = list(dict.fromkeys(keywords))
    # Torch lets a lone list of integers be spread: `view(2, 3)`.
    spreads = len([param for param in longest if param.name != "self"]) == 1 and any(
        [param.kind for param in params if param.name != "self"] == ["ints"] for params in positional
    )
    return Op(
        params=(*names, *keywords),
        forms=(),
        keyword_only=len(keywords),
        variadic=spreads or any(param.starred for param in longest),
        synonyms=tuple(synonyms.items()),
    )


def with_optional_tensors(signature: Signature) -> Iterator[Signature]:
    """The signature as it is, with each optional tensor alone, and with all of them."""
    optional = [p.name for p in signature if p.kind == "tensor" and not p.required]
    for given in dict.fromkeys([(), *((name,) for name in optional), tuple(optional)]):
        yield tuple(replace(p, required=True) if p.name in given else p for p in signature)


def _variants(target: Target) -> Iterator[Signature]:
    for signature in target.signatures:
        yield from with_optional_tensors(signature)
        if target.last_name.rstrip("_") in ("clamp", "clip"):
            yield tuple(replace(p, required=True) if p.name == "min" else p for p in signature)


def _calls(target: Target, signature: Signature, op: Op) -> list[Call]:
    """A working call for each usual rank of the first operand, or else for one unusual operand."""
    positions = {p.name: op.position(p.name) or 0 if p.keyword_only else i for i, p in enumerate(signature)}
    function = functools.partial(signatures.invoke, target.function, signature)
    fixed = target.fixed_arguments(signature)
    found: list[Call] = []
    for rank, dtype in _USUAL + _UNUSUAL:
        if found and (rank, dtype) in _UNUSUAL:
            break
        for arguments in samples.guesses(signature, rank, dtype, fixed):
            call = Call(function, arguments, positions)
            run = call.run()
            if run is not None and run.result is not NotImplemented:
                found.append(call)
                break
    if found and "adaptive" in target.last_name:
        # Pooling to one element takes another path, a mean, which saves nothing.
        pooled = replace(found[0], arguments={**found[0].arguments, "output_size": 1})
        found += [pooled] if pooled.run() else []
    return found


def describe(op: Op, sampled: Sequence[tuple[Signature, list[Call]]]) -> Op:
    """Fill in what functions, layers and distributions have in common."""
    calls = [call for _, found in sampled for call in found]
    aliasing, aliased = measure.aliasing(calls, _edge_cases(sampled))
    dtypes = {measure.fixed_dtype(found[0]) for _, found in sampled}
    widest = max(len(call.arguments) for call in calls)
    reorders = any(p.required and p.kind in ("int", "ints") for p in sampled[0][0])
    return replace(
        op,
        forms=_forms(op, sampled),
        aliasing=aliasing,
        aliased=aliased,
        dtype=dtypes.pop() if len(dtypes) == 1 else None,
        layout=measure.layout(calls),
        pointwise=aliasing in ("fresh", "self", "maybe")
        and not reorders
        and all(measure.is_pointwise(call) for call in calls if len(call.arguments) >= widest),
    )


def _edge_cases(sampled: Sequence[tuple[Signature, list[Call]]]) -> Iterator[Call]:
    for signature, calls in sampled:
        for call in (calls[0], calls[-1]):
            for arguments in samples.edge_cases(signature, call.arguments):
                yield replace(call, arguments=arguments)
        for shrink in (lambda t: t.flatten()[: samples.SIZE].clone(), lambda t: t.flatten()[0].clone()):
            yield calls[0].changed(shrink)


def _forms(op: Op, sampled: Sequence[tuple[Signature, list[Call]]]) -> tuple[Form, ...]:
    def given(call: Call) -> set[int]:
        return {call.positions[name] for name in call.arguments}

    always = set.intersection(*(given(calls[0]) for _, calls in sampled))
    groups: dict[tuple[frozenset[int], str | None], list[Form]] = {}
    for signature, calls in sampled:
        extra = given(calls[0]) - always
        requires = op.params[max(extra & set(calls[0].tensors) or {min(extra)})] if extra else None
        measured = [measure.form(call) for call in calls]
        groups.setdefault((measured[0].tensors, requires), []).extend(measured)
        for flag in (p.name for p in signature if p.kind == "bool" and not p.required and not extra):
            flagged = replace(calls[0], arguments={**calls[0].arguments, flag: True})
            run = flagged.run()
            if run and measure.returns(run.result) != (measured[0].returns, measured[0].outputs):
                groups.setdefault((measured[0].tensors, flag), []).append(measure.form(flagged))
    forms = [replace(measure.common(group), requires=requires) for (_, requires), group in groups.items()]
    if all(form.requires for form in forms) and len({form.tensors for form in forms}) > 1 and always:
        barest = min(forms, key=lambda form: len(form.tensors))
        forms[forms.index(barest)] = replace(barest, requires=None)
    needed = [form for form in forms if form.requires is None or replace(form, requires=None) not in forms]
    return tuple(sorted(needed, key=lambda form: (form.requires is None, -len(form.tensors))))


def _describe_write(
    op: Op, target: Target, targets: dict[str, Target], sampled: Sequence[tuple[Signature, list[Call]]]
) -> Op:
    tags = _tags(target)
    name = target.last_name
    twin = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
    other = targets.get(target.name.removesuffix(name) + twin)
    true_twin = other is not None and other is not target and _agree(other, sampled)
    as_twin = None
    if other is not None and true_twin:
        as_twin = replace(
            sampled[0][1][0], function=functools.partial(signatures.invoke, other.function, sampled[0][0])
        )
    on_leaf = sampled[0][1][0].run(needing=op.writes[0], leaf=True)
    return replace(
        op,
        aliasing="self" if op.forms[0].returns == "tensor" and op.writes == (0,) else op.aliasing,
        dtype=None,
        twin=twin if true_twin else None,
        twin_under_autocast=_under_autocast(twin, as_twin) if as_twin else "same",
        twin_turns_sparse=as_twin is not None and _turns_sparse(sampled[0][1][0], as_twin),
        reshapes=torch.Tag.inplace_view in tags and name not in ("set_", "resize_", "resize_as_"),
        under_no_grad=on_leaf is not None and on_leaf.operands[op.writes[0]][0].requires_grad,
    )


def _agree(twin: Target, sampled: Sequence[tuple[Signature, list[Call]]]) -> bool:
    """Whether the twin gives the same values and dtype wherever the in-place op works."""
    for signature, calls in sampled:
        function = functools.partial(signatures.invoke, twin.function, signature)
        for call in (*calls, calls[0].cast(torch.int64), calls[0].cast(torch.float64)):
            in_place, pure = call.run(), replace(call, function=function).run()
            if in_place is not None and (pure is None or not measure.same(in_place.result, pure.result)):
                return False
    return True


def _under_autocast(name: str, twin: Call) -> Literal["same", "casts", "lowers"]:
    """The CPU's autocast is run. CUDA's covers more ops, and is read from the dispatcher."""
    # What oneDNN lowers depends on the processor.
    with torch.backends.mkldnn.flags(enabled=False), torch.autocast("cpu"):
        run = twin.run()
    if run is not None and any(output.dtype is torch.bfloat16 for output in run.outputs):
        return "lowers"
    overloads = (
        f"{schema.name}.{schema.overload_name}".rstrip(".") for schema in signatures.schemas(name.strip("_"))
    )
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    known = set(torch._C._dispatch_get_all_op_names())
    return (
        "casts"
        if any(
            has_kernel(each, key)
            for each in overloads
            if each in known
            for key in ("AutocastCUDA", "AutocastCPU")
        )
        else "same"
    )


def _turns_sparse(in_place: Call, twin: Call) -> bool:
    for position in sorted(in_place.tensors)[1:]:
        runs = [call.changed(torch.Tensor.to_sparse, only=position).run() for call in (in_place, twin)]
        if runs[0] is not None and (runs[1] is None or runs[1].result.layout != runs[0].result.layout):
            return True
    return False


def _defaults(target: Target) -> samples.Arguments:
    """One that is built in shows only the names and kinds of its options."""
    neutral = {"bool": False, "str": ""}
    names: samples.Arguments = {
        param.name: neutral.get(param.kind) for signature in target.signatures for param in signature
    }
    if inspect.isfunction(target.function) and target.name.startswith("torch.nn.functional."):
        names |= {
            name: param.default for name, param in inspect.signature(target.function).parameters.items()
        }
    return names


def _documentation(target: Target) -> str:
    """A method's only refers to that of the function."""
    return "".join(
        each.__doc__ or "" for each in (target.function, getattr(torch, target.last_name, None)) if each
    )


def _with(call: Call, op: Op, option: str, value: object) -> Call:
    positions = {**call.positions, option: op.position(option) or 0}
    return replace(call, arguments={**call.arguments, option: value}, positions=positions)


def _tags(target: Target) -> set[torch.Tag]:
    overloads = [schema.overload_name or "default" for schema in signatures.schemas(target.aten_name)]
    return {
        tag for name in overloads for tag in getattr(getattr(torch.ops.aten, target.aten_name), name).tags
    }


def _written_by_schema(target: Target) -> set[int]:
    if target.last_name.startswith("__"):
        return set()
    return {
        index
        for schema in signatures.schemas(target.aten_name)[:1]
        for index, argument in enumerate(schema.arguments)
        if argument.alias_info is not None and argument.alias_info.is_write
    }


def _aliases_by_schema(target: Target) -> bool:
    schemas = signatures.schemas(target.aten_name)
    return any(result.alias_info is not None for schema in schemas for result in schema.returns)


def _from_schemas(target: Target, op: Op) -> Op:
    """With no working call, claim no save, and `fresh` only for a kernel that promises it."""
    schemas = signatures.schemas(target.aten_name)
    signature = target.signatures[0] if target.signatures else (Param("self", "tensor"),)
    tensors = frozenset(
        i for i, p in enumerate(signature) if p.kind.startswith("tensor") and not p.keyword_only
    )
    results = [str(result.type) for result in schemas[0].returns] if schemas else []
    kinds: dict[str, Returns] = {"Tensor": "tensor", "List[Tensor]": "tensors"}
    kinds |= dict.fromkeys(("int", "float", "bool", "number"), "number")
    returns = "tuple" if len(results) > 1 else kinds.get("".join(results), "other")
    in_place = target.last_name.endswith("_") and not target.last_name.endswith("__")
    if in_place:
        form = Form(tensors, flows=tensors)
        return replace(op, forms=(form,), aliasing="self", layout="keeps", writes=(0,))
    # A composite may return its operand whatever its schema says, as dropout does.
    composite = any(
        torch._C._dispatch_has_kernel_for_dispatch_key(
            f"{schema.name}.{schema.overload_name}".rstrip("."), "CompositeImplicitAutograd"
        )
        for schema in schemas
    )
    fresh = (
        returns == "number" or not tensors or (schemas and not composite and not _aliases_by_schema(target))
    )
    carries = returns not in ("number", "other")
    outputs = max(len(results), 1)
    form = Form(
        tensors,
        returns,
        outputs,
        frozenset(range(outputs) if carries else ()),
        tensors if carries else frozenset(),
    )
    writes = tuple(sorted(_written_by_schema(target)))
    return replace(op, forms=(form,), aliasing="fresh" if fresh else "maybe", writes=writes)
