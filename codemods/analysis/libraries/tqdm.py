"""Progress bars, which hand on the items that they are given."""

from __future__ import annotations

from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.libraries import python_builtins
from autograd_fix.analysis.python import registry
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.values import Arguments, Value


@registry.function("tqdm.tqdm", "tqdm.auto.tqdm", "tqdm.notebook.tqdm", "tqdm.autonotebook.tqdm")
def _progress(m: Machine, arguments: Arguments, at: Located) -> Value:
    return arguments.values[0] if arguments.values else m.fresh()


registry.function("tqdm.trange")(python_builtins.range_of)
