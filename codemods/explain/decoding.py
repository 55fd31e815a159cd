"""What an error means, and which faults usually lie behind it."""

from __future__ import annotations

from dataclasses import dataclass

from autograd_fix.explain import nodes
from autograd_fix.explain.message import Kind, TorchError
from autograd_fix.rules import Rule


@dataclass(frozen=True)
class Decoding:
    headline: str
    sections: tuple[tuple[str, str], ...]
    """Pairs of a label and a paragraph."""
    rules: tuple[Rule, ...]
    """The rules whose faults give this message, likeliest first."""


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
_STEP = (
    "an optimizer step or another update of the weights between a forward and its backward. Look for two "
    "losses from one forward with a step between their backward() calls, or for a carried graph: a loss or "
    "hidden state kept from an earlier iteration under retain_graph=True."
)
_BROADCAST = (
    "Under DistributedDataParallel, a second forward before the backward overwrites the buffers: "
    "pass broadcast_buffers=False."
)

_FIXED: dict[Kind, tuple[str, str, str, tuple[Rule, ...]]] = {
    Kind.SECOND_BACKWARD: (
        "backward() reached a part of the graph that an earlier backward() had already freed.",
        "If the first iteration works and the second fails, a value is carried over with its graph: an "
        "accumulated loss, a hidden state, stored log-probabilities, or something computed once before the "
        "loop. If the first iteration fails, two losses share one forward.",
        "Detach or reset a carried value. For two losses, add them up, or give the first backward() "
        "retain_graph=True. That flag does not cure a carried value: after a step, it only turns this "
        "error into the in-place one.",
        (Rule.CARRIED_GRAPH, Rule.FREED_GRAPH),
    ),
    Kind.LEAF: (
        "A leaf that requires grad was written in place while autograd was recording.",
        "A leaf is a parameter, or a tensor made with requires_grad=True. Usually the write is a "
        "hand-written update (w -= lr * w.grad), an initialisation, or the filling of a result buffer.",
        "Put an update or an initialisation under torch.no_grad(). Where gradient should flow through "
        "the written value, write into a clone, or make the buffer without requires_grad. Avoid .data: it "
        "hides the write from autograd's checks.",
        (Rule.LEAF_WRITTEN,),
    ),
    Kind.MULTIPLE_VIEWS: (
        "One of several views that were made together was written in place.",
        "The outputs of chunk, split, unbind and iteration over a tensor refuse any write, as in "
        "q, k, v = qkv.chunk(3); q *= scale.",
        "Rebind (q = q * scale). Where the write has to reach the base, index it or use narrow().",
        (Rule.SHARED_VIEW_WRITTEN,),
    ),
    Kind.OVERLAP: (
        "An expanded tensor was written in place.",
        "expand(), broadcast_to() and meshgrid() copy nothing, so many elements are one place in memory.",
        "Rebind (x = x + y), or clone the expanded tensor before the write.",
        (Rule.SHARED_VIEW_WRITTEN,),
    ),
    Kind.FUNCTION_VIEW: (
        "The output of a custom autograd.Function is a view, and was written in place.",
        "Its forward returns its input or a view of it, as gradient reversal layers do. A module with a "
        "full backward hook returns such a view too, so a following inplace=True layer fails.",
        "Make the write out of place, or return a clone from the Function's forward.",
        (Rule.SHARED_VIEW_WRITTEN, Rule.FUNCTION_SAVED_TENSOR),
    ),
    Kind.NO_GRAD_VIEW: (
        "A view that was made with autograd off was written in place with autograd on.",
        "The view was taken under no_grad or inference_mode, so torch cannot tell whether the write belongs "
        "in the base's graph.",
        "Put the view and the write both inside the block, or both outside it.",
        (Rule.SHARED_VIEW_WRITTEN,),
    ),
    Kind.INFERENCE_TENSOR: (
        "A tensor that was made under inference_mode was written or saved outside it.",
        "Such tensors have no version counter. Often a cache or a buffer was filled during validation and "
        "is then used in training.",
        "Clone the tensor outside the block, or use torch.no_grad() in place of inference_mode().",
        (),
    ),
    Kind.VMAP: (
        "Under vmap, a value for each sample was written into a tensor that all samples share.",
        "A tensor from torch.zeros has no batch dimension, so it has no room for them.",
        "Rebind (total = total + x), or make the tensor from a mapped one (x.new_zeros(2)).",
        (Rule.UNBATCHED_WRITE,),
    ),
    Kind.OUT_ARGUMENT: (
        "A function was called with out= on a tensor that requires grad.",
        "Autograd has no derivatives for the out= forms.",
        "Assign the result (a = torch.add(a, b)), or put the call under torch.no_grad() if it is an update.",
        (Rule.OUT_ARGUMENT,),
    ),
}


def decode(error: TorchError) -> Decoding:
    if error.kind is Kind.OVERWRITTEN:
        cause, rules = _likely_cause(error)
        sections = [
            *_tensor(error),
            *_producer(error),
            *_versions(error),
            ("Likely cause", cause),
            *_places(error),
        ]
        headline = "A tensor that autograd had saved for the backward pass was overwritten before that pass."
        return Decoding(headline, tuple(sections), tuple(dict.fromkeys((*rules, *_WRITES, *_STEPS))))
    headline, cause, cure, rules = _FIXED[error.kind]
    sections = [*_view(error), ("Likely cause", cause), ("Cure", cure), *_places(error)]
    return Decoding(headline, tuple(sections), rules)


def dtype_of(error: TorchError) -> str | None:
    spelled = error.tensor_type or ""
    names = [name for name in _DTYPES if spelled.endswith((f"{name}Tensor", f"{name}Type"))]
    return _DTYPES[max(names, key=len)] if names else None


def _tensor(error: TorchError) -> list[tuple[str, str]]:
    if error.tensor_type is None or error.shape is None:
        return []
    shape = f"of shape [{', '.join(error.shape)}]" if error.shape else "with one element and no dimensions"
    device = " on a GPU" if any(word in error.tensor_type.lower() for word in ("cuda", "mps", "xpu")) else ""
    return [
        ("Tensor", f"The {dtype_of(error) or error.tensor_type} tensor {shape}{device}, as it was saved.")
    ]


def _producer(error: TorchError) -> list[tuple[str, str]]:
    if error.node is None:
        no_history = (
            "No op is named, so it has no history: it is a parameter, a buffer, an input or a constant."
        )
        return [("Producer", no_history)] if error.tensor_type and error.versions else []
    name = nodes.op_name(error.node)
    which = "the result" if error.output == 0 else f"result number {error.output} (counting from 0)"
    if name in nodes.ITEM_ASSIGNMENTS:
        meaning = "says that its last recorded change was a write to a part of it, such as x[i] = v."
    elif name == "as_strided":
        meaning = "says that it is a view (a slice, a transpose, a reshape) whose base has been written."
    elif nodes.is_view(name):
        meaning = f"says that it is a view made by {name}(). A view shares its version with its base."
    elif nodes.saves_its_output(name):
        meaning = f"says that it is {which} of {name}, which keeps that result for its own gradient."
    elif nodes.in_place_spellings(name) and nodes.may_name_the_maker(error.node):
        meaning = f"names {name}: in old releases the op that made it, in later ones its latest writer."
    elif nodes.in_place_spellings(name):
        meaning = f"names the last op recorded on it, {name}. That may be the faulty write itself."
    else:
        meaning = f"says that it is {which} of {name}. That op made the tensor; it is not the faulty write."
    return [("Producer", f'"output {error.output} of {error.node}" {meaning}')]


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")


def _versions(error: TorchError) -> list[tuple[str, str]]:
    if error.versions is None:
        return []
    found, expected = error.versions
    text = f"It was saved at version {expected} and is now at {found}"
    if found > expected:
        text += f", so it or a view of it was written {_times(found - expected)} after it was saved"
    harmless = " The writes before it was saved did no harm." if expected else ""
    return [("Version", f"Each in-place write adds one to a tensor's version. {text}.{harmless}")]


def _likely_cause(error: TorchError) -> tuple[str, tuple[Rule, ...]]:
    dtype = dtype_of(error) or ""
    if dtype.startswith(("int", "uint", "bool")):
        role = "a mask" if dtype in ("bool", "uint8") else "ids, indices or targets"
        return (
            f"It holds {role}, which embedding, indexing, masking and the losses keep although they carry no "
            "gradient. Look for an edit after their use, a buffer that is filled again, or a registered "
            f"buffer such as position ids. {_BROADCAST}",
            (*_WRITES, *_DDP),
        )
    if error.node is not None:
        return _cause_by_producer(error, nodes.op_name(error.node))
    if error.shape is None:
        return "The text does not say which tensor. Look for an in-place write, or for " + _STEP, (
            *_WRITES,
            *_STEPS,
            *_DDP,
        )
    # Initialisation leaves a weight above version 0.
    if error.versions is not None and error.versions[1] == 0:
        return (
            "It had never been written before, so it is an input, a target, a buffer or a bare nn.Parameter. "
            "Look for a tensor that is filled again before backward(), or for " + f"{_STEP} {_BROADCAST}",
            (*_WRITES[:1], *_STEPS, *_DDP),
        )
    if len(error.shape) == 1:
        return (
            f"The shape fits a bias, or a normalisation layer's weight or running statistics. {_BROADCAST} "
            f"Otherwise it is {_STEP}",
            (*_STEPS, *_DDP),
        )
    weight = "a convolution's weight" if len(error.shape) > 2 else "a weight"
    otherwise = "If no weight has that shape, it is a buffer that is filled again on each turn."
    return f"The shape and version fit {weight}. The write is then {_STEP} {otherwise}", (
        *_STEPS,
        *_WRITES,
        *_DDP,
    )


def _cause_by_producer(error: TorchError, name: str) -> tuple[str, tuple[Rule, ...]]:
    is_matrix = error.shape is None or len(error.shape) == 2
    written_before = error.versions is None or error.versions[1] > 0
    if is_matrix and (name == "t" or (name == "as_strided" and written_before)):
        layer = f"nn.Linear({', '.join(error.shape)})" if error.shape else "an nn.Linear"
        text = f"This fits the transposed weight of {layer}. The write is then {_STEP}"
        if name == "as_strided":
            text += " If no layer has that shape, it is a slice of a tensor that a loop fills."
        return text, (*_STEPS, Rule.SLICE_OVERWRITTEN_IN_LOOP)
    if name in nodes.ITEM_ASSIGNMENTS or nodes.is_view(name):
        return (
            "An op saved the tensor or a slice of it, and then some part of it was assigned. A write to any "
            "slice counts, even to another one. This is typical of a loop that fills a tensor from its "
            "earlier rows. Clone the slice that is read, or collect the rows in a list and stack them.",
            (Rule.SLICE_OVERWRITTEN_IN_LOOP,),
        )
    spellings = " or ".join(spelling.replace("(", "()") for spelling in nodes.in_place_spellings(name))
    if nodes.saves_its_output(name):
        text = (
            f"A write to the result of {name}: a later +=, *= or item assignment, or a following layer with "
            "inplace=True. Make that write out of place (out = out + x)."
        )
        if spellings:
            text += f" It may also be an in-place {name} on a tensor that an earlier op had saved."
        return text, _WRITES
    if error.node and nodes.may_name_the_maker(error.node):
        text = (
            f"A later op saved the result of {name}, and it was then written: by +=, /=, an item assignment "
            "or a layer with inplace=True, as in x /= x.norm(). Make that write out of place."
        )
        return text + (
            f" Later releases name the write itself, so look for {spellings} first." if spellings else ""
        ), _WRITES
    if spellings:
        return (
            f"Look for {spellings} on a tensor that an earlier op had read, and make it out of place.",
            _WRITES,
        )
    return (
        f"An op saved the result of {name}, and it was then written outside the graph (under no_grad, or "
        "through detach()). If that is a custom Function, it saved its own output and any write counts.",
        _WRITES,
    )


def _view(error: TorchError) -> list[tuple[str, str]]:
    if error.kind is Kind.LEAF:
        return (
            [("Tensor", "The write went through a view of the leaf, as in w[0] += 1.")]
            if error.through_view
            else []
        )
    if error.node is None:
        return []
    text = f"It is result number {error.output} (counting from 0) of {nodes.op_name(error.node)}."
    if error.through_view:
        text += " The write was to its base or to a sibling view, and torch complains when it is next used."
    return [("Tensor", text)]


def _places(error: TorchError) -> list[tuple[str, str]]:
    places = []
    if error.failed_node:
        where = f", called at {error.forward_frames[-1]}" if error.forward_frames else ""
        text = f"Anomaly mode blames {nodes.op_name(error.failed_node)}{where}. That op saved the tensor."
        places.append(
            ("Saved by", text + (" The write comes after it." if error.kind is Kind.OVERWRITTEN else ""))
        )
    if error.frames:
        if error.kind in (Kind.OVERWRITTEN, Kind.SECOND_BACKWARD):
            role = "the backward pass that noticed the fault, which was made earlier"
        elif error.kind is Kind.INFERENCE_TENSOR or (error.through_view and error.kind is not Kind.LEAF):
            role = "where the tensor was used"
        else:
            role = "the write"
        places.append(("Traceback", f"Its innermost line is {error.frames[-1]}. That is {role}."))
    return places
