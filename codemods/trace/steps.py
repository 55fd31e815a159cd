"""Inside a rerun: record the gradients that each optimizer step uses, and which backward they came from."""

from __future__ import annotations

import functools
import itertools
import sys
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from autograd_fix.trace import frames, gradients, interception
from autograd_fix.trace.frames import Site


def record(undo: ExitStack, tell: Callable[[dict[str, Any]], None]) -> None:
    recorder = _Recorder(tell)
    add_group = torch.optim.Optimizer.add_param_group

    @functools.wraps(add_group)
    def number_and_add(optimizer: torch.optim.Optimizer, *args: Any, **kwargs: Any) -> None:
        recorder.number(optimizer)
        add_group(optimizer, *args, **kwargs)

    interception.replace(undo, torch.optim.Optimizer, "add_param_group", number_and_add)
    interception.around_backward(undo, recorder.run_backward)
    undo.callback(register_optimizer_step_post_hook(recorder.stepped).remove)


class _Recorder:
    def __init__(self, tell: Callable[[dict[str, Any]], None]) -> None:
        self._tell, self._backwards, self._count = tell, 0, itertools.count()
        self._numbers: weakref.WeakKeyDictionary[object, int] = weakref.WeakKeyDictionary()
        self._sources: dict[int, set[Site]] = {}
        """For each parameter, the backward passes that have added to its gradient since that was cleared."""
        self._first_user: dict[Site, int] = {}

    def number(self, optimizer: object) -> int:
        """In the order of construction, since a patch may change the order of the steps."""
        if optimizer not in self._numbers:
            self._numbers[optimizer] = next(self._count)
        return self._numbers[optimizer]

    def run_backward(self, run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if torch._C._current_graph_task_id() == -1:
            self._backwards += 1
            is_plain = not torch._C._are_functorch_transforms_active()
            if kwargs.get("accumulate_grad") and is_plain:
                site = frames.nearest(frames.live_stack(sys._getframe(1)))
                for leaf in gradients.leaves(args[0]):
                    is_clear = leaf.grad is None or not any(gradients.sketch(leaf.grad)["sums"])
                    self._sources[id(leaf)] = (
                        {site} if is_clear else self._sources.get(id(leaf), set()) | {site}
                    )
        return run(*args, **kwargs)

    def stepped(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        stack = frames.live_stack(sys._getframe(1))
        if len(interception.step_depths(stack)) > 1:
            return
        number = self.number(optimizer)
        parameters = [each for group in optimizer.param_groups for each in group["params"]]
        sources = {
            site for each in parameters if each.grad is not None for site in self._sources.get(id(each), ())
        }
        foreign = {site for site in sources if self._first_user.setdefault(site, number) != number}
        self._tell(
            {
                "optimizer": number,
                "backwards": self._backwards,
                "gradients": [
                    None if each.grad is None else gradients.sketch(each.grad) for each in parameters
                ],
                "place": _text(frames.nearest(stack)),
                "leaks": sorted(map(_text, foreign)) if foreign != sources else [],
            }
        )


def _text(site: Site) -> str:
    place = frames.place(site)
    return f"{place.path.name}:{place.line}"
