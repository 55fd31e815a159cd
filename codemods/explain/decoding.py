"""What an error's message means, and what usually causes and cures it where no code is in sight."""

from __future__ import annotations

from dataclasses import dataclass

from autograd_fix.explain import nodes
from autograd_fix.explain.message import Kind, TorchError
from autograd_fix.rules import Rule


@dataclass(frozen=True)
class Decoding:
    cause: str
    cure: str
    meaning: str
    """A sentence or two on the message itself, which hold whatever the cause is."""
    likely: tuple[Rule, ...]
    """The rules that the message points to, likeliest first."""
    rules: tuple[Rule, ...]
    """All whose faults can give this message."""


_WRITES = (Rule.SAVED_TENSOR_OVERWRITTEN, Rule.SLICE_OVERWRITTEN_IN_LOOP, Rule.FUNCTION_SAVED_TENSOR)
_STEPS = (Rule.STALE_STEP, Rule.CARRIED_GRAPH)
_DDP = (Rule.DDP_DOUBLE_FORWARD,)
_DTYPES = {
    "Float": "float32",
    "Double": "float64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Bool": "bool",
}

_Usual = tuple[str, str, tuple[Rule, ...]]
"""A cause, its cure, and their rules."""

_STEP_CURE = (
    "If two losses share a forward, call `step()` only after both `backward()` calls. If a loss or a hidden "
    "state is kept from an earlier iteration, detach it and drop `retain_graph=True`."
)
_WRITE_CURE = (
    "Make that write out of place: `out = out + x` for `out += x`, `inplace=False` on a layer, or a "
    "`clone()` before an item assignment."
)
_BROADCAST: _Usual = (
    "The likeliest cause is a second forward before the backward: DistributedDataParallel then overwrites "
    "the model's buffers.",
    "Pass `broadcast_buffers=False` to DistributedDataParallel, or run one forward on both inputs.",
    (*_DDP, *_STEPS, *_WRITES),
)
_HOOK = (
    "A module has a full backward hook, and a later `inplace=True` layer or `+=` writes to its output.",
    "Call `autograd_fix.out_of_place(model)` before you add the hooks.",
    "A backward hook, as Opacus, Captum and Grad-CAM use, turns a module's input and output into views "
    "that refuse any write.",
    (Rule.SHARED_VIEW_WRITTEN,),
)

_FIXED: dict[Kind, tuple[str, str, str, tuple[Rule, ...]]] = {
    Kind.SECOND_BACKWARD: (
        "If the first iteration works, a loss or a hidden state is carried over with its graph. If it "
        "fails, two losses share one forward.",
        "Detach or reset a carried value; `retain_graph=True` does not cure it. For two losses, add them up "
        "and call `backward()` once.",
        "A backward pass frees the tensors that its graph saved, so a second one through it fails.",
        (Rule.CARRIED_GRAPH, Rule.FREED_GRAPH),
    ),
    Kind.LEAF: (
        "A parameter, or a tensor made with `requires_grad=True`, was written in place.",
        "Put an update or an initialisation under `torch.no_grad()`. Where gradient should flow through "
        "the written value, write into a clone, or make a result buffer without `requires_grad`.",
        "Gradients are collected for a leaf's own values, so torch refuses to change them while it records.",
        (Rule.LEAF_WRITTEN,),
    ),
    Kind.MULTIPLE_VIEWS: (
        "A result of `chunk`, `split`, `unbind` or a loop over a tensor, or its base, was written in place.",
        "Assign a new tensor, as in `q = q * scale`. Where the write has to reach the base, index the base.",
        "Autograd cannot record a write to one of several views that were made together.",
        (Rule.SHARED_VIEW_WRITTEN,),
    ),
    Kind.OVERLAP: (
        "A result of `expand`, `broadcast_to` or `meshgrid` was written in place.",
        "Assign a new tensor, as in `x = x + y`, or clone the expanded tensor before the write.",
        "In an expanded tensor many elements are one place in memory, so torch refuses to write to it.",
        (Rule.SHARED_VIEW_WRITTEN,),
    ),
    Kind.FUNCTION_VIEW: (
        "A custom `autograd.Function` returns its input or a view of it, and that was written in place.",
        "Make the write out of place, or return a clone from the Function's `forward`.",
        "Torch refuses a write to such a view, because it would replace the Function's own `backward`.",
        (Rule.SHARED_VIEW_WRITTEN, Rule.FUNCTION_SAVED_TENSOR),
    ),
    Kind.NO_GRAD_VIEW: (
        "A view that was made under `no_grad` or `inference_mode` was written in place outside that block.",
        "Put the view and the write both inside the block, or both outside it.",
        "The view was made with autograd off, so torch cannot tell whether the write belongs in the graph.",
        (Rule.SHARED_VIEW_WRITTEN,),
    ),
    Kind.INFERENCE_TENSOR: (
        "A tensor that was made under `inference_mode`, such as a cache, is used outside it.",
        "Clone the tensor outside the block, or use `torch.no_grad()` in place of `inference_mode()`.",
        "Such a tensor has no version counter, so autograd can neither save it nor record a write to it.",
        (),
    ),
    Kind.VMAP: (
        "Under `vmap`, a value for each sample was written into a tensor that all samples share.",
        "Assign a new tensor, as in `total = total + x`, or make it from a mapped one with `x.new_zeros(2)`.",
        "A tensor that is not made from an argument of `vmap` has no room for a value for each sample.",
        (Rule.UNBATCHED_WRITE,),
    ),
    Kind.OUT_ARGUMENT: (
        "A function was called with `out=` on a tensor that requires grad.",
        "Assign the result, as in `a = torch.add(a, b)`, or put an update under `torch.no_grad()`.",
        "Autograd has no derivatives for the `out=` forms.",
        (Rule.OUT_ARGUMENT,),
    ),
}


def decode(error: TorchError) -> Decoding:
    if error.kind is Kind.OVERWRITTEN:
        cause, cure, likely = _usual(error)
        rules = tuple(dict.fromkeys((*likely, *_WRITES, *_STEPS, *_DDP)))
        return Decoding(cause, cure, _versions(error), likely, rules)
    cause, cure, meaning, rules = _HOOK if error.is_of_hook else _FIXED[error.kind]
    if error.kind is Kind.SECOND_BACKWARD and error.frames:
        meaning += f" The one that failed is at {error.frames[-1]}."
    return Decoding(cause, cure, meaning, rules, rules)


def dtype_of(error: TorchError) -> str | None:
    spelled = error.tensor_type or ""
    names = [name for name in _DTYPES if spelled.endswith((f"{name}Tensor", f"{name}Type"))]
    return _DTYPES[max(names, key=len)] if names else None


def holds_integers(error: TorchError) -> bool:
    return (dtype_of(error) or "").startswith(("int", "uint", "bool"))


def _versions(error: TorchError) -> str:
    backward = f"the backward at {error.frames[-1]}" if error.frames else "the backward pass"
    if error.versions is None or error.versions[0] <= error.versions[1]:
        return f"Torch counts the in-place writes to each tensor, and {backward} found one that had changed."
    found, expected = error.versions
    times = {1: "once", 2: "twice"}.get(found - expected, f"{found - expected} times")
    tensor = " ".join(filter(None, ["the", dtype_of(error), "tensor"]))
    tensor += f" of shape [{', '.join(error.shape)}]" if error.shape else ""
    return (
        f"A version counts in-place writes: {tensor} was saved at version {expected}, and {backward} "
        f"found it at version {found}, so it was written {times} in between."
    )


def _usual(error: TorchError) -> _Usual:
    may_be_buffer = error.node is None and (holds_integers(error) or len(error.shape or "?") == 1)
    if error.is_distributed and may_be_buffer:
        return _BROADCAST
    if holds_integers(error):
        role = "a mask" if dtype_of(error) in ("bool", "uint8") else "ids, indices or targets"
        return (
            f"The likeliest cause is an edit of a tensor that holds {role}, after an op has used it.",
            "Give that op a `clone()`, or make a new tensor where you now fill the old one again.",
            _WRITES,
        )
    if error.node is not None:
        return _by_producer(error, nodes.op_name(error.node))
    if error.shape is None:
        return (
            "The text does not say which tensor was overwritten. Look for `+=`, `inplace=True` or an item "
            "assignment in the forward, or for an optimizer step between a forward and its backward.",
            f"{_WRITE_CURE} Move such a step after the backward.",
            (*_WRITES, *_STEPS),
        )
    # Initialisation leaves a weight above version 0.
    if error.versions is not None and error.versions[1] == 0:
        return (
            "The likeliest cause is an input, a buffer or a bare `nn.Parameter` that is filled again or "
            "stepped before `backward()`.",
            "Give the op that reads it a `clone()`, or change it only after the backward.",
            (*_WRITES[:2], *_STEPS),
        )
    weight = {1: "a normalisation layer's weight", 2: "a weight"}.get(
        len(error.shape), "a convolution's weight"
    )
    return _stepped(weight if error.shape else "a parameter"), _STEP_CURE, (*_STEPS, *_WRITES[:2])


def _stepped(weight: str) -> str:
    return f"The likeliest cause is an optimizer step that changes {weight} before a backward that needs it."


def _by_producer(error: TorchError, name: str) -> _Usual:
    is_matrix = error.shape is None or len(error.shape) == 2
    written_before = error.versions is None or error.versions[1] > 0
    if is_matrix and (name == "t" or (name == "as_strided" and written_before)):
        layer = f"`nn.Linear({', '.join(error.shape)})`" if error.shape else "an `nn.Linear`"
        cause = _stepped(f"the weight of {layer}")
        if name == "t":
            return cause, _STEP_CURE, _STEPS
        other = " If no layer has that shape, clone the slice that a loop reads from a tensor that it fills."
        return cause, _STEP_CURE + other, (*_STEPS, Rule.SLICE_OVERWRITTEN_IN_LOOP)
    if name in nodes.ITEM_ASSIGNMENTS or nodes.is_view(name):
        return (
            "The likeliest cause is an assignment such as `x[i] = f(x[i - 1])`: a write to any part of a "
            "tensor spoils every slice of it that an op has saved.",
            "Clone the slice that is read, as in `f(x[i - 1].clone())`, or collect the rows and stack them.",
            (Rule.SLICE_OVERWRITTEN_IN_LOOP, Rule.SAVED_TENSOR_OVERWRITTEN),
        )
    spellings = " or ".join(f"`{each.strip('.(')}`" for each in nodes.in_place_spellings(name))
    if nodes.saves_its_output(name):
        cause = f"a write to the result of `{name}`, which keeps that result for its own gradient"
    elif spellings and error.node and nodes.may_name_the_maker(error.node):
        cause = f"{spellings} on a tensor that an op had saved, or another write to the result of `{name}`"
    elif spellings:
        cause = f"{spellings} on a tensor that an earlier op had saved"
    else:
        cause = f"a write to the result of `{name}` after another op had saved it"
    return f"The likeliest cause is {cause}.", _WRITE_CURE, _WRITES
