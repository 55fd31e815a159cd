"""The pages under docs/rules, which are installed with the package."""

from __future__ import annotations

from autograd_fix.rules import Rule


def find_rule(word: str) -> Rule | None:
    """The rule with this code or name, in any case."""
    wanted = word.strip().lower().replace("_", "-")
    return next((rule for rule in Rule if wanted in (rule.code.lower(), rule.code[3:], rule.slug)), None)


def page(rule: Rule) -> str:
    return rule.page


def summary(rule: Rule) -> str:
    """The sentence under the page's title."""
    return page(rule).split("\n\n")[1].replace("\n", " ")
