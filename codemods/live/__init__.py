"""`out_of_place(model)`: the rewrites of the codemod, applied in memory to the code that a model runs."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Sequence
from typing import TypeVar

from torch import nn

from autograd_fix.fixing.deep_stack import on_deep_stack
from autograd_fix.live import installing, proving
from autograd_fix.live.checking import Example
from autograd_fix.live.proving import Change

M = TypeVar("M", bound=nn.Module)

_DONE: weakref.WeakValueDictionary[int, nn.Module] = weakref.WeakValueDictionary()
_MOST_LISTED = 20


class InPlaceWarning(UserWarning):
    """`out_of_place` has left some writes in place, or has changed a layer whose source it cannot read."""


def out_of_place(model: M, example_inputs: object = None) -> M:
    """Turn the model's `inplace` flags off and rewrite its in-place ops, where that keeps what it computes.

    The model is changed and returned. Its classes, other models and the files on disk stay as they are.
    `example_inputs` is a tensor, a tuple of arguments or a dict of keywords. With it, outputs and gradients
    are compared before and after, and what could not be proved is tried too.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"out_of_place takes a torch.nn.Module, not {type(model).__name__}")
    if example_inputs is None and (_DONE.get(id(model)) is model or installing.is_rewritten(model)):
        return model
    changes, remarks = on_deep_stack(lambda: proving.changes_for(model))
    kept = [each for each in changes if each.obstacle is None]
    if example_inputs is not None:
        try:
            kept = _checked(model, changes, Example(model, example_inputs))
        except BaseException:
            installing.install(model, changes, [])
            raise
    installing.install(model, changes, kept)
    _DONE[id(model)] = model
    left = [f"{each.place}: {each.obstacle}" for each in changes if each not in kept]
    if lines := list(dict.fromkeys([*left, *remarks])):
        more = [f"and {len(lines) - _MOST_LISTED} more"] if len(lines) > _MOST_LISTED else []
        head = "out_of_place could not make all of the model out of place with a proof:"
        warnings.warn("\n  ".join([head, *lines[:_MOST_LISTED], *more]), InPlaceWarning, stacklevel=2)
    return model


def _checked(model: nn.Module, changes: list[Change], example: Example) -> list[Change]:
    """The changes after which the example gives the same results. One that it misses needs a proof."""

    def passing(kept: list[Change], tried: Sequence[Change]) -> list[Change]:
        installing.install(model, changes, [*kept, *tried])
        if not tried or example.agrees():
            return [*kept, *tried]
        if len(tried) == 1:
            tried[0].obstacle = "the example gives other results without this write"
            return kept
        return passing(passing(kept, tried[: len(tried) // 2]), tried[len(tried) // 2 :])

    proved = [each for each in changes if each.obstacle is None]
    unproved = [each for each in changes if each.obstacle and each.can_be_checked and example.reaches(each)]
    return passing(passing([], proved), unproved)
