"""Start the tracer in a Python process, as soon as the program has imported torch.

`run` copies this file to its journal's folder as `sitecustomize.py` and puts that on PYTHONPATH. So
Python itself runs the program, the program sets its environment before torch loads, and each process
that it starts is traced too. Nothing is imported here that the program might want to shadow.

Any Python from 3.6 must be able to run this file, if only to report that it is too old.
"""

import importlib.machinery
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from types import ModuleType

OLDEST_PYTHON, OLDEST_TORCH = (3, 9), (2, 1)
HOMES, RERUN, CONFINED = "homes", "rerun", b"confined"
PACKAGES = ("autograd_fix", "autograd_fix.rule_pages")
JOURNAL = "AUTOGRAD_FIX_JOURNAL"
START = "AUTOGRAD_FIX_START"
"""Names the outermost Python process. That is the command which a rerun repeats."""


class AfterImport:
    def __init__(self) -> None:
        self._actions: dict[str, list[Callable[[ModuleType], None]]] = {}

    def add(self, name: str, action: "Callable[[ModuleType], None]") -> None:
        if name in sys.modules:
            action(sys.modules[name])
        else:
            self._actions.setdefault(name, []).append(action)

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "importlib.machinery.ModuleSpec | None":
        if name not in self._actions:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_act(module: "ModuleType") -> None:
            execute(module)
            for action in self._actions.pop(name, []):
                action(sys.modules[name])

        spec.loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec


def obstacle(python: "Sequence[int]", torch: str) -> "str | None":
    """Why a program with these versions cannot be traced, if it cannot."""
    release = tuple(int(part) for part in torch.split(".")[:2] if part.isdigit())
    if tuple(python[:2]) >= OLDEST_PYTHON and (release >= OLDEST_TORCH or len(release) < 2):
        return None
    found = f"Python {python[0]}.{python[1]} and torch {torch}"
    needed = "Python {}.{} or later and torch {}.{} or later".format(*OLDEST_PYTHON, *OLDEST_TORCH)
    return f"{sys.executable} has {found}, and tracing needs {needed}"


def _leave_note(folder: str, kind: str, value: object) -> None:
    """As a Python literal, which takes no import to write."""
    try:
        with open(os.path.join(folder, f"{os.getpid()}.{kind}"), "w") as file:
            file.write(ascii(value))
    except OSError:  # the run is over
        pass


def _note_start(folder: str) -> None:
    if hasattr(sys, "orig_argv"):
        arguments = sys.orig_argv[1:]
    else:
        import ctypes

        count, words = ctypes.c_int(), ctypes.POINTER(ctypes.c_wchar_p)()
        ctypes.pythonapi.Py_GetArgcArgv(ctypes.byref(count), ctypes.byref(words))
        arguments = words[1 : count.value]
    source = os.path.realpath("/dev/stdin")
    stdin = (source, os.lseek(0, 0, os.SEEK_CUR)) if os.path.isfile(source) else (None, 0)
    os.environ[START] = str(os.getpid())
    _leave_note(folder, "start", ([sys.executable, *arguments], os.getcwd(), dict(os.environ), *stdin))


def _note_crash(folder: str) -> None:
    if hasattr(sys, "last_value"):
        import traceback

        lines = traceback.format_exception(sys.last_type, sys.last_value, sys.last_traceback)
        _leave_note(folder, "crash", "".join(lines))


def _trace(folder: str, torch: "ModuleType") -> None:
    import atexit

    atexit.register(_note_crash, folder)
    reason = obstacle(sys.version_info[:2], str(getattr(torch, "__version__", "")))
    try:
        if reason is None:
            _load_our_packages(folder)
            from autograd_fix.trace import process

            process.start(folder)
    except Exception as error:  # whatever is wrong with the tracer, the program must still run
        reason = f"the tracer failed to start in {sys.executable}: {type(error).__name__}: {error}"
    if reason is not None:
        _leave_note(folder, "untraced", reason)


def _load_our_packages(folder: str) -> None:
    """A command may start a Python of another environment, which has torch and not the tool."""
    from importlib.util import module_from_spec, spec_from_file_location

    with open(os.path.join(folder, HOMES), "rb") as file:
        homes = [line.split("=", 1) for line in os.fsdecode(file.read()).split("\n")]
    for name, path in homes:
        spec = spec_from_file_location(name, path)
        if name not in sys.modules and spec is not None and spec.loader is not None:
            sys.modules[name] = module_from_spec(spec)
            spec.loader.exec_module(sys.modules[name])


def _redirect_writes(folder: str, imports: AfterImport) -> None:
    try:
        with open(os.path.join(folder, RERUN), "rb") as file:
            is_confined = file.read() == CONFINED
        _load_our_packages(folder)
        from autograd_fix.trace.rerun.redirection import Redirection

        Redirection(os.path.dirname(folder), is_confined).install(imports.add)
    except Exception as error:  # Python would print it, and run the program on the user's real files
        sys.stderr.write(f"the rerun could not protect your files: {type(error).__name__}: {error}\n")
        sys.stderr.flush()
        os._exit(1)


def boot() -> None:
    folder = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    if not any(type(finder).__name__ == AfterImport.__name__ for finder in sys.meta_path):
        imports = AfterImport()
        sys.meta_path.insert(0, imports)
        if os.path.exists(os.path.join(folder, RERUN)):
            _redirect_writes(folder, imports)
        elif START not in os.environ and sys.version_info >= OLDEST_PYTHON:
            _note_start(folder)
        imports.add("torch", lambda torch: _trace(folder, torch))
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)  # the one that this file hides
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    boot()
