"""Every place where the tracer takes hold of torch. Each hold is undone by an `ExitStack`."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from types import FrameType, SimpleNamespace
from typing import Any

import torch
from torch.autograd import graph
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode, _pop_mode_temporarily

from autograd_fix.trace.frames import Stack, live_stack
from autograd_fix.trace.ops import WriteWatcher

Hooks = tuple[Callable[[torch.Tensor], Any], Callable[[Any], torch.Tensor]]
_ABSENT = object()
_STEP_CODE = torch.optim.Optimizer.profile_hook_step(lambda: None).__code__


def replace(undo: ExitStack, owner: Any, name: str, value: Any) -> None:
    previous = vars(owner).get(name, _ABSENT)
    setattr(owner, name, value)
    if previous is _ABSENT:
        undo.callback(delattr, owner, name)
    else:
        undo.callback(setattr, owner, name, previous)


def around_backward(undo: ExitStack, run: Callable[..., Any]) -> None:
    """Call `run(run_backward, ...)` for each backward, however `backward` or `grad` was imported."""
    engine = torch.autograd.Variable._execution_engine

    class Engine:
        run_backward = staticmethod(functools.partial(run, engine.run_backward))

        def __getattr__(self, name: str) -> Any:
            return getattr(engine, name)

    replace(undo, torch.autograd.Variable, "_execution_engine", Engine())


def step_depths(stack: Stack) -> list[int]:
    """Where optimizer steps stand in the stack. One optimizer may wrap another."""
    return [depth for depth, (frame, _) in enumerate(stack) if frame.f_code is _STEP_CODE]


def runs_closure(step: Stack) -> bool:
    """Whether a step, the last of these frames, is inside its closure: a forward and a backward."""
    arguments = step[-1][0].f_locals
    given = [*arguments.get("args", ())[1:], *arguments.get("kwargs", {}).values()]
    closures = [getattr(getattr(value, "func", value), "__code__", None) for value in given]
    return any(frame.f_code is code for frame, _ in step for code in closures)


def around_steps(undo: ExitStack, before: Callable[[], None], after: Callable[[], None]) -> None:
    def after_outermost(*_: object) -> None:
        if len(step_depths(live_stack(sys._getframe(1)))) <= 1:
            after()

    undo.callback(register_optimizer_step_pre_hook(lambda *_: before()).remove)
    undo.callback(register_optimizer_step_post_hook(after_outermost).remove)


def _unwatched() -> AbstractContextManager[object]:
    is_ours = isinstance(_get_current_dispatch_mode(), WriteWatcher)
    return _pop_mode_temporarily() if is_ours else contextlib.nullcontext()


def skip_harmless_updates(undo: ExitStack, holds_saves: Callable[[], bool]) -> None:
    """With nothing saved, an optimizer's many small ops can spoil nothing, and need not be watched."""

    def run(update: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with contextlib.nullcontext() if holds_saves() or torch.is_grad_enabled() else _unwatched():
            return update(*args, **kwargs)

    for name in ("sgd", "adam", "adamw", "rmsprop", "adagrad", "adadelta", "adamax", "nadam", "radam"):
        module = sys.modules.get(f"torch.optim.{name}")
        if update := getattr(module, name, None):
            replace(undo, module, name, functools.wraps(update)(functools.partial(run, update)))


class _Marked(functools.partial[Any]):
    """A pack hook that shows another object's attributes, as they are at the time."""

    _marks: object

    def __new__(cls, pack: Callable[..., Any], marks: object) -> _Marked:
        hook = super().__new__(cls, pack)
        hook._marks = marks
        return hook

    def __getattr__(self, name: str) -> Any:
        return getattr(self._marks, name)


class SavedTensorHooks:
    """Our hooks, under the program's own ones too, and out of the way of `torch.func`."""

    def __init__(
        self,
        undo: ExitStack,
        ours: Hooks,
        wrap: Callable[[Hooks, object], Hooks],
        on_suspend: Callable[[], None] = lambda: None,
    ) -> None:
        # Torch 2.14's checkpoints look for the program's hooks below their own, and pass over marked ones.
        self._ours = _Marked(ours[0], SimpleNamespace(_checkpoint_internal=True, _user_hooks=None)), ours[1]
        self._thread = threading.local()
        disable = graph.disable_saved_tensors_hooks

        def enter(theirs: graph.saved_tensors_hooks) -> None:
            pack, unpack = wrap((theirs.pack_hook, theirs.unpack_hook), theirs)
            torch._C._autograd._push_saved_tensors_default_hooks(_Marked(pack, theirs.pack_hook), unpack)

        @contextlib.contextmanager
        def disable_ours_too(error_message: str) -> Iterator[None]:
            with ExitStack() as resume:
                if getattr(self._thread, "active", False):
                    on_suspend()
                    self._pop()
                    resume.callback(self._push)
                with disable(error_message):
                    yield

        replace(undo, graph.saved_tensors_hooks, "__enter__", enter)
        replace(undo, graph, "disable_saved_tensors_hooks", disable_ours_too)

    def _push(self) -> None:
        torch._C._autograd._push_saved_tensors_default_hooks(*self._ours)
        self._thread.active = True

    def _pop(self) -> None:
        torch._C._autograd._pop_saved_tensors_default_hooks()
        self._thread.active = False

    @contextlib.contextmanager
    def on_this_thread(self) -> Iterator[None]:
        self._push()
        try:
            yield
        finally:
            self._pop()


def in_every_thread(undo: ExitStack, context: Callable[[], AbstractContextManager[object]]) -> None:
    """Hooks and modes belong to one thread. Torch hands them on to its own threads, not to Python's."""
    bootstrap = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

    def bootstrap_inside(thread: threading.Thread) -> None:
        with context():
            bootstrap(thread)

    replace(undo, threading.Thread, "_bootstrap_inner", bootstrap_inside)
    undo.enter_context(context())


def on_module_built(undo: ExitStack, note: Callable[[object, FrameType], None]) -> None:
    initialise = torch.nn.Module.__init__

    @functools.wraps(initialise)
    def note_and_initialise(self: torch.nn.Module, *args: Any, **kwargs: Any) -> None:
        note(self, sys._getframe(1))
        initialise(self, *args, **kwargs)

    replace(undo, torch.nn.Module, "__init__", note_and_initialise)


def on_backward_hook(undo: ExitStack, note: Callable[[object, FrameType], None]) -> None:
    """`note` gets the layer, or None for a hook on all layers."""

    def noting(register: Callable[..., Any], is_global: bool) -> Callable[..., Any]:
        @functools.wraps(register)
        def note_and_register(*args: Any, **kwargs: Any) -> Any:
            note(None if is_global else args[0], sys._getframe(1))
            return register(*args, **kwargs)

        return note_and_register

    for kind in ("full_backward_hook", "full_backward_pre_hook"):
        for owner, name in (
            (torch.nn.Module, f"register_{kind}"),
            (torch.nn.modules.module, f"register_module_{kind}"),
        ):
            replace(undo, owner, name, noting(getattr(owner, name), owner is not torch.nn.Module))


def before_data_assignment(undo: ExitStack, note: Callable[[torch.Tensor], None]) -> None:
    """`tensor.data = ...` is no op, so no dispatch mode sees it."""
    data: Any = torch.Tensor.data

    def assign(tensor: torch.Tensor, value: torch.Tensor) -> None:
        with torch._C.DisableTorchFunction():  # a lazy layer's parameter refuses every other call
            note(tensor)
        data.__set__(tensor, value)

    replace(undo, torch.Tensor, "data", property(data.__get__, assign))


def allow_subclasses(undo: ExitStack) -> None:
    """Under any dispatch mode, older releases cannot turn a tensor into one of a subclass."""

    def unwatched(make: Callable[..., Any]) -> Callable[..., Any]:
        def make_unwatched(*args: Any, **kwargs: Any) -> Any:
            with _unwatched():
                return make(*args, **kwargs)

        return make_unwatched

    try:
        with _PassThrough():  # type: ignore[no-untyped-call]
            torch.empty(0).as_subclass(_Probe), _Probe(torch.empty(0))
    except RuntimeError:
        replace(undo, torch.Tensor, "as_subclass", unwatched(torch.Tensor.as_subclass))
        replace(undo, torch.Tensor, "__new__", staticmethod(unwatched(torch.Tensor.__new__)))


class _Probe(torch.Tensor):
    pass


class _PassThrough(TorchDispatchMode):  # type: ignore[no-untyped-call]
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which would be imported

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **(kwargs or {}))


def before_storage_resize(undo: ExitStack, note: Callable[[torch.Tensor], None]) -> None:
    """Sharded and reversible networks free a saved storage, and fill it again before the backward."""
    resize = torch.UntypedStorage.resize_

    def note_and_resize(storage: torch.UntypedStorage, size: int) -> Any:
        if size < storage.nbytes():
            with torch._C._DisableTorchDispatch():
                note(torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage))
        return resize(storage, size)

    replace(undo, torch.UntypedStorage, "resize_", note_and_resize)


def run_compiled_code_eagerly(undo: ExitStack, note: Callable[[], None]) -> None:
    """A compiled graph has no lines, and its kernels write without going through the dispatcher."""
    compile_ = torch.compile

    @functools.wraps(compile_)
    def compile_nothing(*args: Any, **kwargs: Any) -> Any:
        compiled = compile_(*args, **kwargs)
        if sys._getframe(1).f_globals.get("__name__", "").startswith("torch._higher_order_ops"):
            return functools.partial(run_untraced, compiled)
        note()
        force_eager()
        return compiled

    def run_untraced(compiled: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """`torch.cond` and its kin need the compiler to prepare their backward."""
        with ExitStack() as stack:
            stack.enter_context(_unwatched())
            if hasattr(torch.compiler, "set_stance"):
                stack.enter_context(torch.compiler.set_stance("default"))
            return compiled(*args, **kwargs)

    @functools.cache
    def force_eager() -> None:
        if hasattr(torch.compiler, "set_stance"):
            undo.enter_context(torch.compiler.set_stance("force_eager"))
        else:
            from torch._dynamo import config

            undo.enter_context(config.patch(disable=True))

    replace(undo, torch, "compile", compile_nothing)
    if "torch._dynamo" in sys.modules:  # otherwise nothing is compiled yet, and the import is slow
        force_eager()
