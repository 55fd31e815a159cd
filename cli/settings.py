"""`[tool.autograd-fix]` in pyproject.toml, and the flags that override it."""

from __future__ import annotations

import codecs
import difflib
import fnmatch
import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from autograd_fix.cli.console import UsageError, display_path
from autograd_fix.findings import SEVERITIES, Finding, Severity
from autograd_fix.fixing.selection import ALL_RULES, Selection, choose_rules, rules_matching
from autograd_fix.options import Options
from autograd_fix.rules import Rule

_TABLE = "autograd-fix"
_SWITCHES = ("minimal", "unsafe-fixes", "assume-tensors", "keep-dtype", "force-exclude", "respect-gitignore")
_RULE_LISTS = ("select", "extend-select", "ignore")
_PATTERN_LISTS = ("exclude", "extend-exclude")
KEYS = (*_SWITCHES, *_RULE_LISTS, *_PATTERN_LISTS, "per-file-ignores", "fail-on")
_MAX_SIZE = 1024 * 1024


@dataclass(frozen=True)
class Pattern:
    """A glob as ruff reads it: a name anywhere, or a path from the folder of the settings."""

    glob: str
    base: Path

    def matches(self, path: Path) -> bool:
        glob = self.glob.replace("\\", "/").rstrip("/")
        if "/" not in glob and fnmatch.fnmatch(path.name, glob):
            return True
        base = "".join(f"[{each}]" if each in "[*?" else each for each in self.base.as_posix())
        whole = Path(os.path.normpath(os.path.join(base, glob))).as_posix()
        return any(fnmatch.fnmatch(path.as_posix(), each) for each in {whole, whole.replace("/**/", "/")})

    def covers(self, path: Path) -> bool:
        """Whether the path matches, or a folder between it and the base does."""
        folders = (parent for parent in path.parents if self.base in parent.parents)
        return any(self.matches(each) for each in (path, *folders))


@dataclass(frozen=True)
class Layer:
    """What one pyproject.toml, or the command line, says. The keys are those of the table."""

    values: dict[str, Any] = field(default_factory=dict)
    base: Path = field(default_factory=Path.cwd)

    @classmethod
    def from_flags(cls, **flags: bool | Sequence[str] | None) -> Layer:
        """Flags that are None or empty were not given. Lists may be separated by commas."""
        values: dict[str, Any] = {}
        for name, value in flags.items():
            key = name.replace("_", "-")
            if isinstance(value, (bool, str)):
                values[key] = value
                _check_value(key, value, f"--{key}")
            elif value:
                values[key] = [word.strip() for words in value for word in words.split(",") if word.strip()]
                _check_value(key, values[key], f"--{key}")
        return cls(values)


@dataclass(frozen=True)
class Settings:
    options: Options = field(default_factory=Options)
    rules: frozenset[Rule] = ALL_RULES
    exclude: tuple[Pattern, ...] = ()
    extend_exclude: tuple[Pattern, ...] = ()
    per_file_ignores: tuple[tuple[Pattern, bool, frozenset[Rule]], ...] = ()
    """Each pattern, whether it is negated, and the rules that it turns off."""
    force_exclude: bool = False
    respect_gitignore: bool = True
    fail_on: Severity = "warning"
    """The mildest finding that makes the exit code 1."""

    def overridden(self, layer: Layer) -> Settings:
        values = layer.values
        switches = {key.replace("-", "_"): values[key] for key in _SWITCHES if key in values}
        options = replace(
            self.options, **{key: on for key, on in switches.items() if hasattr(self.options, key)}
        )
        select = [*values.get("select", ()), *values.get("extend-select", ())]
        exclude, more = (
            tuple(Pattern(glob, layer.base) for glob in values.get(key, ())) for key in _PATTERN_LISTS
        )
        per_file = tuple(
            (Pattern(glob.removeprefix("!"), layer.base), glob.startswith("!"), choose_rules(selectors, ()))
            for glob, selectors in values.get("per-file-ignores", {}).items()
        )
        return Settings(
            options,
            choose_rules(select, values.get("ignore", ()), () if "select" in values else self.rules),
            exclude if "exclude" in values else self.exclude,
            self.extend_exclude + more,
            self.per_file_ignores + per_file,
            switches.get("force_exclude", self.force_exclude),
            switches.get("respect_gitignore", self.respect_gitignore),
            values.get("fail-on", self.fail_on),
        )

    def excludes(self, path: Path, *, with_folders: bool = False) -> bool:
        patterns = self.exclude + self.extend_exclude
        return any(each.covers(path) if with_folders else each.matches(path) for each in patterns)

    def selection_for(self, path: Path) -> Selection:
        ignored = (
            rules for pattern, negated, rules in self.per_file_ignores if pattern.covers(path) != negated
        )
        return Selection(self.options, self.rules.difference(*ignored))


class SettingsFinder:
    """The settings of each folder: the nearest pyproject.toml that has the table, then the flags."""

    def __init__(self, flags: Layer | None = None, *, isolated: bool = False) -> None:
        self._flags = flags or Layer()
        self._isolated = isolated
        self._by_folder: dict[Path, Settings] = {}

    def for_folder(self, folder: Path) -> Settings:
        if folder not in self._by_folder:
            layer = Layer() if self._isolated else read_layer(folder / "pyproject.toml")
            if layer is None and folder.parent != folder:
                self._by_folder[folder] = self.for_folder(folder.parent)
            else:
                self._by_folder[folder] = Settings().overridden(layer or Layer()).overridden(self._flags)
        return self._by_folder[folder]

    def selection_for(self, path: Path) -> Selection:
        return self.for_folder(path.parent).selection_for(path)

    def fails_on(self, finding: Finding) -> bool:
        mildest = self.for_folder(finding.path.parent).fail_on
        return SEVERITIES.index(finding.severity) <= SEVERITIES.index(mildest)

    def allows_unsafe_fixes(self, path: Path) -> bool:
        return self.selection_for(path).options.unsafe_fixes


def read_layer(path: Path) -> Layer | None:
    if not os.path.isfile(path):
        return None
    where = display_path(path)
    tools = _read_toml(path, where).get("tool")
    if not isinstance(tools, dict):
        return None
    if _TABLE not in tools:
        for name in difflib.get_close_matches(_TABLE, tools, cutoff=0.85):
            raise UsageError(f"{where}: unknown table [tool.{name}]; did you mean [tool.{_TABLE}]?")
        return None
    if not isinstance(tools[_TABLE], dict):
        raise UsageError(f"{where}: [tool.{_TABLE}] must be a table")
    for key, value in tools[_TABLE].items():
        if key not in KEYS:
            raise UsageError(f"{where}: unknown key {key!r} in [tool.{_TABLE}]{suggestion(key, KEYS)}")
        _check_value(key, value, f"{where}: {key}")
    return Layer(tools[_TABLE], path.parent)


def _read_toml(path: Path, where: str) -> dict[str, Any]:
    """A file that never mentions this tool is not parsed, so its faults are none of our business."""
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_SIZE + 1)
    except OSError as error:
        raise UsageError(f"{where}: cannot be read: {error.strerror}") from None
    if b"autograd" not in data.replace(b"\0", b"").lower():
        return {}
    if len(data) > _MAX_SIZE:
        raise UsageError(f"{where}: is too large: the limit for settings is 1 MB")
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return tomllib.loads(data.decode("utf-16" if is_wide else "utf-8-sig"))
    except UnicodeDecodeError:
        raise UsageError(f"{where}: is not valid UTF-8, which TOML requires") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        cause = "is not saved as UTF-8" if b"\0" in data and not is_wide else f"is not valid TOML: {error}"
        raise UsageError(f"{where}: {cause}") from None


def _check_value(key: str, value: object, where: str) -> None:
    if key in _SWITCHES:
        if not isinstance(value, bool):
            meant = {
                "true": "true",
                "yes": "true",
                "1": "true",
                "false": "false",
                "no": "false",
                "0": "false",
            }
            hint = f"; did you mean {meant[word]}?" if (word := str(value).lower()) in meant else ""
            raise UsageError(f"{where}: {value!r} is not true or false{hint}")
    elif key == "fail-on":
        if value not in SEVERITIES:
            raise UsageError(
                f"{where}: {value!r} is not error, suspect or warning{suggestion(str(value), SEVERITIES)}"
            )
    elif key == "per-file-ignores":
        if not isinstance(value, dict):
            raise UsageError(f'{where}: must be a table, such as {{ "tests/*" = ["AGF001"] }}')
        for glob, selectors in value.items():
            _check_value("ignore", selectors, f"{where}: {glob}")
    elif not isinstance(value, list) or not all(isinstance(each, str) for each in value):
        hint = f'; did you mean ["{value}"]?' if isinstance(value, str) else ""
        raise UsageError(f"{where}: {value!r} is not a list of strings{hint}")
    elif key in _RULE_LISTS:
        for selector in value:
            if not rules_matching(selector):
                names = ["ALL", *(rule.code for rule in Rule), *(rule.slug for rule in Rule)]
                raise UsageError(f"{where}: unknown rule {selector!r}{suggestion(selector, names)}")


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about a wrong word, naming the nearest right one."""
    nearest = max(known, key=lambda each: difflib.SequenceMatcher(None, word.lower(), each.lower()).ratio())
    return f"; did you mean {nearest!r}?"
