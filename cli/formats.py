"""The formats of a report. Each escapes paths and source text by its own rules."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from enum import Enum
from pathlib import Path
from typing import Any
from urllib.parse import quote

from autograd_fix import __version__
from autograd_fix.cli import PROGRAM, git
from autograd_fix.cli.console import display_path, printable
from autograd_fix.cli.text_report import Presentation, concise, full, place
from autograd_fix.explain import pages
from autograd_fix.findings import Finding
from autograd_fix.rules import Rule

_SARIF_LEVELS = {"error": "error", "suspect": "warning", "warning": "note"}
_GITHUB_LEVELS = {"error": "error", "suspect": "warning", "warning": "warning"}


class OutputFormat(str, Enum):
    full = "full"
    concise = "concise"
    json = "json"
    github = "github"
    sarif = "sarif"

    @property
    def is_for_people(self) -> bool:
        return self in (OutputFormat.full, OutputFormat.concise)


def render(
    findings: Sequence[Finding], output_format: OutputFormat, presentation: Presentation | None = None
) -> str:
    presentation = presentation or Presentation()
    formatter = {"full": full, "concise": concise, "json": _json, "github": _github, "sarif": _sarif}
    return formatter[output_format.value](findings, presentation)


def statistics(findings: Sequence[Finding], output_format: OutputFormat) -> str:
    """How often each rule was found, the commonest first."""
    counts = sorted(
        Counter(each.rule for each in findings).items(), key=lambda item: (-item[1], item[0].code)
    )
    fixable = Counter(each.rule for each in findings if each.fix and each.fix.safety == "safe")
    if output_format is OutputFormat.json:
        rows = [
            {"code": rule.code, "rule": rule.slug, "count": n, "fixable": fixable[rule]} for rule, n in counts
        ]
        return json.dumps(rows, indent=2) + "\n"
    return "".join(
        f"{n:>6}  {rule.code}  [{'*' if fixable[rule] else ' '}] {rule.slug}\n" for rule, n in counts
    )


def _json(findings: Sequence[Finding], presentation: Presentation) -> str:
    rows = [
        {
            "path": presentation.name(finding.path),
            "line": finding.span.line,
            "column": finding.span.column,
            "end_line": finding.span.end_line,
            "end_column": finding.span.end_column,
            "cell": finding.cell,
            "code": finding.rule.code,
            "rule": finding.rule.slug,
            "severity": finding.severity,
            "message": finding.message,
            "fix": finding.fix and finding.fix.safety,
            "related": [
                {
                    "path": presentation.name(each.path),
                    "line": each.line,
                    "cell": each.cell,
                    "message": each.message,
                }
                for each in finding.related
            ],
            **presentation.more_fields,
        }
        for finding in findings
    ]
    return json.dumps(rows, indent=2) + "\n"


def _github(findings: Sequence[Finding], presentation: Presentation) -> str:
    return "".join(_annotation(finding, presentation) for finding in findings)


def _annotation(finding: Finding, presentation: Presentation) -> str:
    def name_of(path: Path) -> str:
        return str(path) if presentation.absolute_paths else _in_repository(path).as_posix()

    span, name = finding.span, name_of(finding.path)
    properties: dict[str, object] = {"title": f"{PROGRAM} ({finding.rule.code})", "file": name}
    if finding.cell is None:  # a cell's lines are not the file's
        properties |= {"line": span.line, "endLine": span.end_line}
        if span.line == span.end_line:
            properties |= {"col": span.column, "endColumn": span.end_column}
    lines = [f"{place(name, finding.cell, span.line)}:{span.column}: {finding.rule.code} {finding.message}"]
    lines += [
        f"{place(name_of(each.path), each.cell, each.line)}: {each.message}" for each in finding.related
    ]
    listed = ",".join(
        f"{key}={_escape_command(str(value)).replace(':', '%3A').replace(',', '%2C')}"
        for key, value in properties.items()
    )
    message = _escape_command("\n".join(lines))
    return f"::{_GITHUB_LEVELS[finding.severity]} {listed}::{message}\n"


def _escape_command(text: str) -> str:
    return printable(text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A"))


def _in_repository(path: Path) -> Path:
    """GitHub finds a file from the repository's root, wherever the command ran."""
    roots = (git.repository_of(folder) for folder in (Path.cwd(), path.parent))
    root = next((each for each in roots if each and path.is_relative_to(each)), None)
    return Path(display_path(path)) if root is None else path.relative_to(root)


def _sarif(findings: Sequence[Finding], _: Presentation) -> str:
    rules = [
        {
            "id": rule.code,
            "name": rule.slug,
            "shortDescription": {"text": rule.slug.replace("-", " ").capitalize()},
            "fullDescription": {"text": pages.summary(rule)},
            "help": {"text": f"Run `{PROGRAM} explain {rule.code}`."},
        }
        for rule in Rule
    ]
    run = {
        "tool": {"driver": {"name": PROGRAM, "version": __version__, "rules": rules}},
        "columnKind": "unicodeCodePoints",
        "results": [_sarif_result(finding) for finding in findings],
    }
    log = {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}
    return json.dumps(log, indent=2) + "\n"


def _sarif_result(finding: Finding) -> dict[str, Any]:
    span = finding.span
    region = {
        "startLine": span.line,
        "startColumn": span.column,
        "endLine": span.end_line,
        "endColumn": span.end_column,
    }
    return {
        "ruleId": finding.rule.code,
        "ruleIndex": list(Rule).index(finding.rule),
        "level": _SARIF_LEVELS[finding.severity],
        "message": _sarif_message(finding.message, finding.cell, span.line),
        "locations": [_sarif_location(finding.path, finding.cell, region)],
        "relatedLocations": [
            {
                "id": number,
                "message": _sarif_message(each.message, each.cell, each.line),
                **_sarif_location(each.path, each.cell, {"startLine": each.line}),
            }
            for number, each in enumerate(finding.related)
        ],
        "properties": {"severity": finding.severity, "fix": finding.fix and finding.fix.safety},
    }


def _sarif_message(text: str, cell: int | None, line: int) -> dict[str, str]:
    """In SARIF, `{0}` is a placeholder and `[text](target)` a link."""
    text = text.replace("{", "{{").replace("}", "}}")
    if "](" in text:
        text = text.replace("\\", "\\\\").replace("[", "\\[").replace("]", "\\]")
    return {"text": text if cell is None else f"cell {cell}, line {line}: {text}"}


def _sarif_location(path: Path, cell: int | None, region: dict[str, int]) -> dict[str, Any]:
    shown = _in_repository(path)
    uri = shown.as_uri() if shown.is_absolute() else quote(shown.as_posix(), errors="surrogateescape")
    return {
        "physicalLocation": {
            "artifactLocation": {"uri": uri},
            "region": region if cell is None else {"startLine": 1},
        }
    }
