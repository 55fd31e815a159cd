"""Give each spoiled save, and each of torch's own refusals, its rule and its words."""

from __future__ import annotations

import re
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from autograd_fix.findings import Holder, Place, TracedTraining
from autograd_fix.rules import Rule
from autograd_fix.trace.faults import Fault
from autograd_fix.trace.frames import Site, place
from autograd_fix.trace.saves import Saved, Write
from autograd_fix.trace.spelling import loop_of_item_assignment, spelled

SILENT = ", and torch does not notice"
SECOND_BACKWARD = "backward through the graph a second time"
HOOK_VIEW = "of BackwardHookFunction"
BASE_WRITTEN = "its base or another view of its base has been modified inplace"
UNBATCHED = "vmap: inplace arithmetic"
_BROADCAST = re.compile(r"output with shape \[(.*?)\] doesn't match the broadcast shape \[(.*?)\]")
_READS_ONLY_SHAPE = re.compile(r"(Adaptive)?(Avg|Max)Pool\dD|NllLoss|Gather|(Reflection|Replication)Pad")
_REFUSALS = (
    (
        "a view of a leaf Variable that requires grad",
        Rule.LEAF_WRITTEN,
        "this writes to a view of a leaf tensor that requires grad",
    ),
    (
        "a leaf Variable that requires grad",
        Rule.LEAF_WRITTEN,
        "this writes to a leaf tensor that requires grad",
    ),
    (
        BASE_WRITTEN,
        Rule.SHARED_VIEW_WRITTEN,
        "this writes to a tensor while a view of it from `chunk`, `split` or `unbind` is in use",
    ),
    (
        "output of a function that returns multiple views",
        Rule.SHARED_VIEW_WRITTEN,
        "this writes to one of the views from `chunk`, `split`, `unbind` or iteration over a tensor",
    ),
    (
        HOOK_VIEW,
        Rule.SHARED_VIEW_WRITTEN,
        "this overwrites the input or output of a layer with a backward hook, which torch refuses",
    ),
    (
        "view was created inside a custom Function",
        Rule.SHARED_VIEW_WRITTEN,
        "this writes to a view that a custom Function returned",
    ),
    (
        UNBATCHED,
        Rule.UNBATCHED_WRITE,
        "under `vmap`, this writes a value for each sample into a tensor that all samples share",
    ),
    (
        "view was created in no_grad mode and is being modified inplace",
        Rule.SHARED_VIEW_WRITTEN,
        "this writes, with gradients on, to a view that was made under `no_grad`",
    ),
    (
        "more than one element of the written-to tensor refers to a single memory location",
        Rule.SHARED_VIEW_WRITTEN,
        "this writes to an expanded tensor, whose elements share memory",
    ),
)


@dataclass(frozen=True)
class Backward:
    site: Site
    previous_run: int
    """The number of the last backward that the same chain of calls started, or 0."""
    preceding: tuple[Site, ...]
    """The user's calls that led to the latest backward that freed its graph."""
    calls: tuple[Site, ...] = ()
    holders: Callable[[], tuple[Holder, ...]] = tuple


def _training(cause: tuple[Site, ...], backward: Backward, saved: Saved | None) -> TracedTraining:
    calls = (tuple(map(place, each)) for each in (cause, backward.calls, saved.calls if saved else ()))
    return TracedTraining(next(calls), next(calls), next(calls), saved is None, backward.holders())


def _place(site: Site | None) -> Place | None:
    return None if site is None else place(site)


def _spelled(where: Place | None) -> str | None:
    return None if where is None else spelled(where)


def _layer_name(layer: type | None) -> str | None:
    return (
        f"nn.{layer.__name__}"
        if layer is not None and layer.__module__.startswith("torch.nn.modules")
        else None
    )


def _at(write: Write, rule: Rule, message: str) -> Fault:
    fault = Fault(rule, place(write.site), message, library=_place(write.library), model=write.model)
    if write.layer is None:
        return fault
    built = write.layer.built
    return replace(
        fault,
        layer=_place(built.site),
        library_layer=_place(built.library),
    )


def _custom_function(node: Any) -> str | None:
    function = getattr(node, "_forward_cls", None)
    return None if function is None else str(function.__name__)


def _op_name(node: Any, saved: Saved) -> str:
    name = re.sub(r"Backward\d*$", "", node.name().rpartition("::")[2]) if node else "CopySlices"
    if name == "CopySlices":  # any in-place op on a view
        return (saved.producer or "an in-place op").rstrip("_")
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def gradient_ignores_values(saved: Saved, node: Any) -> bool:
    """Whether the node reads this tensor only for its shape, so that a silent write does no harm."""
    name = "" if node is None or _custom_function(node) else node.name()
    if "BatchNorm" in name:  # in training, its running statistics
        part = saved.part if saved.held is None else saved.held
        is_statistic = part is not None and len(part.shape) == 1 and not saved.requires_grad
        return is_statistic and bool(getattr(node, "_saved_training", False))
    if name == "ConvolutionBackward0":  # of input and weight, each serves the other's gradient
        return saved.requires_grad and any(edge is None for edge, _ in node.next_functions[:2])
    return saved.requires_grad and _READS_ONLY_SHAPE.match(name) is not None


def spoiled_save(saved: Saved, write: Write | None, node: Any, backward: Backward, *, silent: bool) -> Fault:
    function = _custom_function(node)
    op = function or _op_name(node, saved)
    is_output = saved.node_id == id(node) if function else saved.producer is not None
    save, library_save = _place(saved.origin.site), _place(saved.origin.library)
    saver = function or _layer_name(saved.origin.layer) or _spelled(library_save or save) or op
    if write is None:
        rule, where = Rule.SAVED_TENSOR_OVERWRITTEN, save or place(backward.site)
        message = f"a tensor that `{saver}` saved here was overwritten out of the tracer's sight"
        return Fault(rule, where, message, save, op, is_output, backward=place(backward.site), saver=saver)

    where = place(write.site)
    written = None if write.collective else _spelled(_place(write.library) or where)
    subject = f"the in-place `{write.layer.name}`" if write.layer else f"`{written or write.op}`"
    what = f"{'the result' if is_output else 'a tensor'} that `{saver}` saved for backward"
    loop = loop_of_item_assignment(where)
    if write.in_step or (saved.is_weight and not write.collective):
        subject = "this step" if write.in_step else subject
        if backward.previous_run > saved.backwards_before:
            rule = Rule.CARRIED_GRAPH
            message = f"{subject} changes weights that `{saver}` saved in a graph kept for the next iteration"
        else:
            rule = Rule.STALE_STEP
            message = f"{subject} changes weights that `{saver}` saved for a later backward"
    elif "batch_norm" in write.op:
        rule = Rule.UNTRACKED_WRITE
        message = f"this training forward updates batch norm statistics that `{saver}` saved in eval mode"
    elif write.collective:
        rule, message = Rule.UNTRACKED_WRITE, f"the collective {subject} overwrites {what}"
    elif silent and saved.held is not None:
        rule, message = Rule.UNTRACKED_WRITE, f"{subject} overwrites {what}"
    elif function and not node._forward_cls.__module__.startswith("torch."):
        rule, message = Rule.FUNCTION_SAVED_TENSOR, f"{subject} overwrites {what}"
    elif loop and not is_output and (saved.is_view or (save and save.line in loop)):
        rule = Rule.SLICE_OVERWRITTEN_IN_LOOP
        message = f"{subject} in this loop overwrites a tensor of which `{saver}` saved a slice"
    else:
        rule, message = Rule.SAVED_TENSOR_OVERWRITTEN, f"{subject} overwrites {what}"
    if saved.is_recomputed and not rule.is_of_training:
        rule = Rule.SAVED_TENSOR_OVERWRITTEN
        message = f"{subject} overwrites a tensor that a checkpointed function reads again for backward"
    rewrites_itself = saved.key in (saved.checkpoint_writes or ())
    is_protected = not (saved.is_lost or rule.is_of_training or rewrites_itself)
    return replace(
        _at(write, rule, message + (SILENT if silent else "")),
        save=save,
        saved_by=op,
        saved_output=is_output,
        backward=place(backward.site),
        saver=saver,
        library_save=library_save,
        is_protected=is_protected,
        is_silent=silent,
        is_recomputed=saved.is_recomputed,
        is_layer_state="batch_norm" in write.op,
        training=_training(write.calls, backward, saved) if rule.is_of_training else None,
    )


def second_backward(backward: Backward) -> Fault:
    if backward.previous_run:
        rule = Rule.CARRIED_GRAPH
        message = "this backward reaches a graph from an earlier iteration, which a backward has freed"
    else:
        rule = Rule.FREED_GRAPH
        message = "this backward goes through a graph that an earlier backward has freed"
    return Fault(
        rule,
        place(backward.site),
        message,
        earlier_backward=_place(next(iter(backward.preceding), None)),
        training=_training(backward.preceding, backward, None),
    )


def _lacks_a_batch_dimension(error: BaseException) -> bool:
    """Under `vmap(grad(...))`, torch reports an unbatched target as one that fails to broadcast."""
    shapes = _BROADCAST.search(str(error))
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__))
    if shapes is None or "torch._functorch.vmap" not in modules:
        return False
    own, needed = (re.findall(r"\d+", shape) for shape in shapes.groups())
    return len(needed) > len(own) and needed[len(needed) - len(own) :] == own


def refused_write(error: BaseException, write: Write) -> Fault | None:
    text = UNBATCHED if _lacks_a_batch_dimension(error) else str(error)
    for phrase, rule, message in _REFUSALS:
        if phrase in text:
            return _at(write, rule, message)
    return None


def runtime_errors(error: BaseException | None) -> Iterator[RuntimeError]:
    """The chain of causes, deepest first: a wrapper may quote torch's words from another line."""
    chain: list[BaseException] = []
    while error is not None and not any(error is seen for seen in chain):
        chain.append(error)
        error = error.__cause__ or error.__context__
    return (link for link in reversed(chain) if isinstance(link, RuntimeError) and link.__traceback__)
