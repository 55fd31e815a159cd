"""NumPy, and the other libraries whose arrays carry no gradient."""

from __future__ import annotations

import ast
import re

from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.python import registry
from autograd_fix.analysis.state import views
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import read_all
from autograd_fix.analysis.state.tensors import Grad, Kind
from autograd_fix.analysis.state.values import Arguments, Value

_ARRAY_LIBRARIES = ("numpy", "scipy", "pandas", "cv2", "sklearn", "skimage", "jax", "cupy", "tensorflow")
_ARRAY_VIEWS = re.compile(
    r"as|atleast|broadcast|diag|expand|flip|.*axis|.*axes|ravel|real|reshape|rot90|.*split|squeeze|transpose"
)


@registry.package(*_ARRAY_LIBRARIES)
def _array(m: Machine, name: str, arguments: Arguments, at: Located) -> Value:
    given = read_all(m, arguments.everything(), at)
    if given and _ARRAY_VIEWS.match(name.rpartition(".")[2]):
        array = views.detached(views.loose(m, given[0][1], Kind.ARRAY))
    else:
        array = m.fresh(Kind.ARRAY, Grad.NO)
    is_single = isinstance(at, ast.Call) and syntax.mentions(at, "float32")
    array.dtype = "float32" if is_single else array.dtype or "float64"
    return array
