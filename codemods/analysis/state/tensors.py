"""What the analysis knows of a value that is, or may be, a tensor.

Sharing is tracked twice. A `Storage` holds everything that *may* share memory, and decides whether
a rewrite is safe. A `Base` holds what *does* share a version counter, and decides what is an error.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, IntEnum
from typing import TYPE_CHECKING

from autograd_fix.analysis.state.guards import ALWAYS, NEVER, Guard
from autograd_fix.analysis.state.values import Flag, Instance, Value

if TYPE_CHECKING:
    from autograd_fix.analysis.state.frames import Frame, Spot
    from autograd_fix.analysis.state.tape import Node, Save, Write


class Kind(Enum):
    UNKNOWN = "unknown"
    TENSOR = "tensor"
    ARRAY = "array"
    NUMBER = "number"
    CONTAINER = "container"


class Grad(IntEnum):
    """How strongly the code shows that a value carries gradient."""

    NO = 0
    MAYBE = 1
    LIKELY = 2
    """The input of a module's `forward`. That may as well be data, so it proves no error."""
    LAYER = 3
    """The result of a layer that is out of sight."""
    YES = 4


class Origin(Enum):
    LOCAL = "local"
    ARGUMENT = "argument"
    STATE = "state"
    LOST = "lost"
    """It came from code that could not be followed, so anything may share it."""


class Layout(Enum):
    DENSE = "dense"
    SWAPPED = "last two dimensions swapped"
    PERMUTED = "permuted"
    STRIDED = "strided"


class Precision:
    """Stands for a dtype that is unknown. Tensors that have the same one surely have the same dtype."""

    __slots__ = ("is_single", "sources")

    def __init__(self, sources: tuple[Precision, ...] = (), is_single: bool = False) -> None:
        self.sources = sources
        """Without autocast, it is no wider than the widest of these."""
        self.is_single = is_single
        """It is torch's default, or that of a model's weights."""


class Storage:
    origin = Origin.LOCAL
    name = ""
    """The parameter that brought it in."""
    escaped: Guard = NEVER
    """Where something out of sight holds on to it."""
    escaped_at: Spot | None = None
    reads: tuple[int, ...] = ()
    """When it was last read."""
    returned_by: tuple[int, ...] = ()
    """The calls, not yet followed, that produced it."""
    passed_to: tuple[int, ...] = ()
    """The calls, not yet followed, that received it."""
    maybe_inputs: tuple[Storage, ...] = ()
    """The inputs of the callable out of sight that returned it. That may have handed one of them back."""
    is_from_a_layer = False
    """That callable is a layer, whose class a caller may show."""
    is_from_an_argument = False
    """It was returned by a method of an argument, whose class a caller may show."""
    passed_through: tuple[str, ...] = ()
    """The names of the layers and the project's functions that it went into or came out of."""
    met_a_layer = False
    may_be_saved = False
    """A callable out of sight was given it, or returned it."""
    saved_as: frozenset[Base] = frozenset()
    is_reassigned = False
    """It is state that other functions assign."""
    project_method: str | None = None
    """It was returned by a method of this name, which the project defines for some class."""
    is_missing = False
    """It stands for an attribute that neither its class nor its constructor has set."""
    is_registry = False
    """It stands for the content of a global table that other code of the project fills."""
    foreign_items = False
    """If it is a container, its items belong to someone else."""
    united: tuple[Storage, ...] = ()
    unobserved: list[Write] | None = None
    """Writes that no older reference has been seen to read yet, oldest first."""


class Base:
    grad = Grad.NO
    """Gradient brought in by writes."""
    fresh = False
    """Just allocated or cloned, and saved by nothing."""
    leaf: Node | None = None
    is_parameter = False
    is_from_tensors = False
    """A deferred call made it of tensors, or with a model."""
    is_layer = False
    """The program has tested whether it is one of torch's layers."""
    is_buffer = False
    parameters_of: Instance | None = None
    """In a run that does not train, the module whose parameters it stands for."""
    unbuilt_model: Instance | None = None
    """The module whose parameters it stands for, if its constructor had not run when they were listed."""
    stands_for_model = False
    """One tensor for all the parameters of a module of the project."""
    is_frozen = False
    is_batched: bool | None = None
    """Whether `vmap` has given it a value for each sample. None if that is unknown."""
    has_grad = False
    """Whether a backward has filled its `.grad`, so that a step will write it."""
    last_write: Write | None = None
    last_recorded_write: Write | None = None
    history: tuple[Node, ...] = ()
    saves: list[Save] | None = None
    alternatives: tuple[tuple[Guard, Base], ...] = ()
    """If widening made it, those that it stands for on each path. A write spoils their saves too."""
    names: tuple[tuple[str, Spot], ...] = ()
    items: dict[object, Base] | None = None
    operands: tuple[Base, ...] = ()
    """What it was computed from, while its own kind is unknown."""
    of_settings = False
    grad_is_read = False
    arithmetic = False
    used_as_number = False
    has_shape = False
    """Its `shape` was read, so its items are no settings."""
    indexed_as_tensor = False
    tensor_when: Guard = ALWAYS
    """Narrowed by the program's own `isinstance` tests."""
    from_function: bool = False
    """An input or output that a custom Function saved, as its `backward` sees it."""
    is_saved_by_function = False
    """The same for anything that it saved."""

    def __init__(self, kind: Kind, born: int) -> None:
        self.kind = kind
        self.born = born


@dataclass(frozen=True)
class Restriction:
    """Why torch refuses writes to a view: it is one of several outputs, or it is expanded."""

    op: str
    spot: Spot
    time: int
    is_certain: bool = True
    """False where an op on the way may have made a copy, or where a list may have been iterated over."""


class Data(Value):
    """One reference to a tensor, an array or an object of unknown kind."""

    grad = Grad.NO
    node: Node | None = None
    detached = False
    untracked = False
    """Reached through `.data`, whose writes leave the version counter alone."""
    from_grad = False
    """Computed from a gradient, as an update is."""
    dtype: str | None = None
    _precision: Precision | None = None
    is_sparse = False
    layout = Layout.DENSE
    is_contiguous = False
    """Whether that is shown. `layout` is only what the code suggests."""
    is_view = False
    own_object: list[Frame] | None = None
    """Set for a view that is surely a Python object of its own, whose shape can change alone.

    The list stands for that object, and holds the frame that made it."""
    has_dimensions = False
    """It is known not to be 0-d, so that as an index it makes a copy."""
    restriction: Restriction | None = None
    parts: tuple[tuple[object, int], ...] = ()
    """Which piece of which split it is. Different pieces of one split do not overlap."""
    is_pieces = False
    """It stands for all the outputs of a split, and iterating over it gives each."""
    is_item = False
    """Taken out of something that may be a container."""
    produced_by: Write | None = None
    attributes: dict[str, Value] | None = None
    flag: Flag | None = None
    """For a layer of unknown class, the `inplace=True` that it was built with."""
    weights: Data | None = None
    """For a model that is out of sight, its parameters."""
    in_module = False
    truth: Guard | None = None
    """For a comparison of what may be numbers, where it holds."""

    def __init__(self, storage: Storage, base: Base, born: int) -> None:
        self.storage = storage
        self.base = base
        self.born = born

    @property
    def holds_data(self) -> bool:  # type: ignore[override]
        return self.storage.origin is not Origin.STATE

    @property
    def kind(self) -> Kind:
        return self.base.kind

    @property
    def precision(self) -> Precision:
        if self._precision is None:
            self._precision = Precision()
        return self._precision

    @precision.setter
    def precision(self, precision: Precision | None) -> None:
        self._precision = precision

    @property
    def is_number_by_use(self) -> bool:
        """Its kind is unknown, but the code tests it, counts with it or slices by it."""
        return self.base.kind is Kind.UNKNOWN and self.base.used_as_number

    @property
    def level(self) -> Grad:
        return self.grad if self.detached or self.grad >= self.base.grad else self.base.grad

    @property
    def is_setting(self) -> bool:
        """Beside a tensor, something like `config.scale` or `size[0] - 1` is taken for a plain number."""
        if self.base.kind is not Kind.UNKNOWN or self.grad > Grad.MAYBE:
            return False
        return (
            self.is_item
            or self.base.used_as_number
            or self.base.of_settings
            or self.storage.origin is Origin.STATE
        )

    @property
    def is_plain_number(self) -> bool:
        """A setting that the code also tests, counts with or slices by."""
        return self.base.used_as_number and self.is_setting and self.node is None

    @property
    def nodes(self) -> tuple[Node, ...]:
        own = () if self.node is None else (self.node,)
        return own if self.detached else own + self.base.history

    def twin(self) -> Data:
        """Another reference to the same thing."""
        other = Data.__new__(Data)
        other.__dict__ = self.__dict__.copy()
        other._precision = self._precision = self._precision or Precision()
        return other

    def overlaps(self, other: Data) -> bool:
        return not self.parts or not any(a is b and i != j for a, i in self.parts for b, j in other.parts)

    def show(self, kind: Kind) -> None:
        """Record what a use shows it to be. The first evidence stands."""
        if self.base.kind is Kind.UNKNOWN:
            self.base.kind = kind
