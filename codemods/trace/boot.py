"""Start the tracer in a Python process, as soon as the program has imported torch.

`run` copies this file to its journal's folder as `sitecustomize.py` and puts that on PYTHONPATH. So
Python itself runs the program, the program sets its environment before torch loads, and each process
that it starts is traced too. Nothing is imported here that the program might want to shadow.
"""

import importlib.machinery
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import CodeType, ModuleType

PATCHED = "patched"
HOMES = "homes"
PACKAGES = ("autograd_fix", "autograd_fix.rule_pages")


class AfterTorchImport:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "importlib.machinery.ModuleSpec | None":
        if name != "torch":
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_trace(module: "ModuleType") -> None:
            execute(module)
            if self in sys.meta_path:
                sys.meta_path.remove(self)
                self._trace()

        spec.loader.exec_module = execute_and_trace  # type: ignore[method-assign]
        return spec

    def _trace(self) -> None:
        try:
            self._load_our_packages()
            from autograd_fix.trace import process
        except FileNotFoundError:  # the run is over
            return
        except (
            ImportError,
            SyntaxError,
            TypeError,
        ) as error:  # an old Python or torch in another environment
            sys.stderr.write(f"autograd-fix: cannot trace {sys.executable}: {error}\n")
            return
        process.start(self._folder)

    def _load_our_packages(self) -> None:
        """A command may start a Python of another environment, which has torch and not the tool."""
        from importlib.util import module_from_spec, spec_from_file_location

        with open(os.path.join(self._folder, HOMES), "rb") as file:
            homes = [line.split("=", 1) for line in os.fsdecode(file.read()).split("\n")]
        for name, path in homes:
            spec = spec_from_file_location(name, path)
            if name not in sys.modules and spec is not None and spec.loader is not None:
                sys.modules[name] = module_from_spec(spec)
                spec.loader.exec_module(sys.modules[name])


def mirrored(folder: str, path: str) -> str:
    """Where an absolute path lies in a folder that mirrors the file system."""
    drive, rest = os.path.splitdrive(path)
    return os.path.join(folder, drive.strip(":\\/"), rest.lstrip("\\/"))


def import_patched_sources(folder: str) -> None:
    """For `--verify`: an editable install or an absolute path would import the original file."""
    loader = importlib.machinery.SourceFileLoader
    get_code = loader.get_code

    def get_patched_code(self: importlib.machinery.SourceFileLoader, fullname: str) -> "CodeType | None":
        patched = mirrored(folder, os.path.realpath(self.path))
        if not os.path.isfile(patched):
            return get_code(self, fullname)
        return self.source_to_code(self.get_data(patched), patched)

    loader.get_code = get_patched_code  # type: ignore[method-assign, assignment]


def boot() -> None:
    folder = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    if not any(type(finder).__name__ == AfterTorchImport.__name__ for finder in sys.meta_path):
        sys.meta_path.insert(0, AfterTorchImport(folder))
    if os.path.isdir(os.path.join(folder, PATCHED)):
        import_patched_sources(os.path.join(folder, PATCHED))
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
