"""The catalogue of rules. Each has a page under docs/rules, whose title gives its name and its code.

Codes and names are public: they never change their meaning. AGF0xx are the migration's warnings,
AGF1xx faulty writes, AGF2xx faults of a training loop.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from autograd_fix import rule_pages


class _Catalogue(type):
    """`Rule.STALE_STEP` is a rule, and `list(Rule)` all of them in the order of their codes."""

    def __getattr__(cls, name: str) -> Rule:
        if not name.isupper() or name not in _by_name():
            raise AttributeError(name)
        return _by_name()[name]

    def __iter__(cls) -> Iterator[Rule]:
        return iter(_by_name().values())


@dataclass(frozen=True, eq=False)
class Rule(metaclass=_Catalogue):
    code: str
    slug: str
    """The rule's name as users write it, such as `stale-step`."""

    @property
    def page(self) -> str:
        return (Path(rule_pages.__file__).parent / f"{self.slug}.md").read_text(encoding="utf-8")

    @property
    def choices(self) -> list[tuple[str, list[str]]]:
        """The cures between which an author must choose: each list item of the page that has code."""
        found = re.findall(r"^- (.*)\n\n  ```python\n((?:  .*\n)+?)  ```$", self.page, re.MULTILINE)
        return [(text, [line[2:] for line in code.splitlines()]) for text, code in found]

    @property
    def is_of_training(self) -> bool:
        """Whether its cure changes what is trained."""
        return self.code.startswith("AGF2")

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return with_code, (self.code,)


def with_code(code: str) -> Rule:
    return next(rule for rule in Rule if rule.code == code)


@cache
def _by_name() -> dict[str, Rule]:
    pages = (path for path in Path(rule_pages.__file__).parent.glob("*.md") if path.stem != "README")
    titles = (path.read_text(encoding="utf-8").split(maxsplit=3)[1:3] for path in pages)
    rules = sorted((Rule(code.strip("()"), slug) for slug, code in titles), key=lambda rule: rule.code)
    return {rule.slug.upper().replace("-", "_"): rule for rule in rules}
