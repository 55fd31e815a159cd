"""What the analysis needs to know of a torch op or layer."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

RESULT = -1
"""In `Form.saves`: the op's result, or the first of several. For an in-place op, its target."""
WEIGHT = -2
"""In `Form.saves`: a layer's own weights."""

Returns = Literal["tensor", "tuple", "tensors", "number", "other"]
"""`tuple` has a fixed length (`max(dim)`, an LSTM); `tensors` has any (`chunk`); `number` includes
bools and sizes."""

Aliasing = Literal["fresh", "view", "maybe", "self", "multi", "expand", "detach"]
"""How the result relates to operand 0.

`view`: always shares its storage. `maybe`: shares it or copies, by layout, dtype or mode (`reshape`,
`to`, `contiguous`, dropout). `self`: is the operand (`Identity`, in-place ops). `multi`: views that
refuse any write (`chunk`). `expand`: a view whose elements overlap. `detach`: a view with no graph.
"""

_NUMPY_KEYWORDS = {
    "axis": "dim",
    "keepdims": "keepdim",
    "x": "input",
    "a": "input",
    "x1": "input",
    "x2": "other",
}


@dataclass(frozen=True)
class Form:
    """The behaviour of an op for one shape of call. Operands are positions in `Op.params`."""

    tensors: frozenset[int]
    """The operands that are tensors, or lists of them, in this form."""
    returns: Returns = "tensor"
    outputs: int = 1
    """The length of a `tuple` result."""
    differentiable_outputs: frozenset[int] = frozenset({0})
    flows: frozenset[int] = frozenset()
    """The operands that gradient flows back to."""
    saves: tuple[tuple[int, frozenset[int]], ...] = ()
    """Pairs of what is kept, sharing its storage, and the operands (or WEIGHT) of which one must
    need gradient for that. A copy that the op makes for itself is not a save."""
    requires: str | None = None
    """A parameter that must be given for this form to apply, such as `dim` for `max`."""
    cuda_saves: tuple[tuple[int, frozenset[int]], ...] = ()
    """What the CUDA or cuDNN kernel keeps beyond `saves`, by torch's derivative table."""
    copied_if_strided: frozenset[int] = frozenset()
    """The operands in `saves` that the op may copy instead when they are not contiguous."""
    saved_outputs: frozenset[int] = frozenset()
    """The differentiable outputs after the first that it keeps. `saves` speaks of the first."""
    fields: tuple[str, ...] = ()
    """The names of the outputs, where the result is a named tuple."""


@dataclass(frozen=True)
class Variant:
    """What an op or a layer does instead when one of its options is set."""

    option: str
    saves: tuple[tuple[int, frozenset[int]], ...]
    value: bool | str | None = None
    """The setting that makes the difference. None stands for any number but `neutral`."""
    neutral: float = 0
    has_weights: bool = True
    """False where the layer then has no weights that learn."""
    writes_weight: bool = False


@dataclass(frozen=True)
class Op:
    params: tuple[str, ...]
    """Parameter names in positional order. A method's receiver is the first."""
    forms: tuple[Form, ...]
    """At least one. Those with `requires` come first."""
    aliasing: Aliasing = "fresh"
    dtype: str | None = None
    """The result's dtype where it is fixed whatever the operands are: `bool`, `int64`, `float16`."""
    layout: Literal["keeps", "contiguous", "permutes"] = "contiguous"
    """What becomes of a transposed operand 0; `permutes` is for `transpose` and its kin."""
    allocates: bool = False
    """Whether it makes a new buffer from a shape or from data: `zeros`, `new_full`, `randn_like`."""
    writes: tuple[int, ...] = ()
    """The operands whose values or shape it changes."""
    tracked: bool = True
    """False where the write leaves the version counter alone, as `all_reduce` does."""
    twin: str | None = None
    """For an in-place op: the last name of the op in the same namespace that returns the same values
    and dtype from the same arguments."""
    twin_under_autocast: Literal["same", "casts", "lowers"] = "same"
    """Autocast leaves in-place ops alone. It may give the twin another dtype, or run it in half precision."""
    is_lowered: bool = False
    """Whether autocast runs it in half precision, as it does not with `out=`."""
    twin_turns_sparse: bool = False
    """Whether a sparse operand makes the twin's result sparse."""
    variants: tuple[Variant, ...] = ()
    """A layer's options are those of its constructor."""
    inplace_flag: int | None = None
    """The position of its `inplace` parameter."""
    inplace_saves: tuple[tuple[int, frozenset[int]], ...] = ()
    """What it saves when that flag is on."""
    reshapes: bool = False
    """Whether it is an in-place op that changes only shape or strides: `unsqueeze_`, `t_`."""
    pointwise: bool = False
    """Whether each element of the result depends only on the operands' elements at its place."""
    aliased: tuple[int, ...] = (0,)
    """The operands that `aliasing` is about, where that is not operand 0 alone (`einsum`)."""
    keyword_only: int = 0
    """How many of the last `params` cannot be given by position."""
    variadic: bool = False
    """Whether the last positional parameter takes all further arguments: `view(2, 3)`."""
    synonyms: tuple[tuple[str, int], ...] = ()
    """Keywords of other overloads, with their positions: `other` for `max`."""
    under_no_grad: bool = False
    """Whether it writes outside the graph, and so accepts a leaf, as the initialisers do."""

    def position(self, keyword: str) -> int | None:
        """The operand that a keyword argument binds."""
        for name in (keyword, _NUMPY_KEYWORDS.get(keyword)):
            if name in self.params:
                return self.params.index(name)
            for synonym, position in self.synonyms:
                if synonym == name:
                    return position
        return None


@dataclass(frozen=True)
class LayerType:
    """A class of `torch.nn`."""

    init_params: tuple[str, ...]
    call: Op | None
    """A call to the layer, in training mode. `inplace_flag` is a position in `init_params`."""
    has_weights: bool = False
    has_buffers: bool = False


@dataclass(frozen=True)
class DistributionType:
    """A class of `torch.distributions`."""

    init_params: tuple[str, ...]
    methods: Mapping[str, Op]
    """`log_prob`, `rsample`, `sample` and `entropy`, where the class has them. Each covers the
    construction and the call together: its operands are `init_params`, then `value`."""
