"""Which of a file's findings the user wants: by rule, by severity, by line and by `noqa` comment."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from autograd_fix.findings import Finding, Span
from autograd_fix.fixing.noqa import Comments
from autograd_fix.options import Options
from autograd_fix.rules import Rule
from autograd_fix.source.document import Document

ALL_RULES = frozenset(Rule)


def rules_matching(selector: str) -> frozenset[Rule]:
    """The rules meant by `ALL`, a code, the start of a code, or a name. Empty if there are none."""
    word = selector.strip().upper()
    if word == "ALL":
        return ALL_RULES
    by_code = word.startswith("AGF")
    return frozenset(
        rule for rule in Rule if (rule.code.startswith(word) if by_code else rule.slug == word.lower())
    )


def choose_rules(select: Iterable[str], ignore: Iterable[str], start: Iterable[Rule] = ()) -> frozenset[Rule]:
    """As in ruff, the more specific selector wins, and `ignore` wins a tie."""
    steps = [(rules_matching(each), False) for each in select] + [
        (rules_matching(each), True) for each in ignore
    ]
    chosen = frozenset(start)
    for rules, is_ignored in sorted(steps, key=lambda step: (-len(step[0]), step[1])):
        chosen = chosen - rules if is_ignored else chosen | rules
    return chosen


@dataclass(frozen=True)
class Selection:
    options: Options = field(default_factory=Options)
    rules: frozenset[Rule] = ALL_RULES
    line_ranges: tuple[tuple[int, int], ...] | None = None
    """The first and last line of each range, in the file."""

    def covers(self, span: Span, document: Document) -> bool:
        if self.line_ranges is None:
            return True
        start, end = document.locate(span.line)[1], document.locate(span.end_line)[1]
        return any(start <= last and first <= end for first, last in self.line_ranges)

    def wanted(self, findings: Sequence[Finding], document: Document) -> list[Finding]:
        chosen = [
            finding
            for finding in findings
            if finding.rule in self.rules
            and not (self.options.minimal and finding.severity == "warning")
            and self.covers(finding.span, document)
        ]
        if not chosen or "noqa" not in document.text.lower():
            return chosen
        comments = Comments(document)
        return [finding for finding in chosen if not comments.silence(finding.span, finding.rule)]

    def would_apply(self, finding: Finding) -> bool:
        return finding.fix is not None and (finding.fix.safety == "safe" or self.options.unsafe_fixes)
