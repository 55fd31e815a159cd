"""Puts statements under `torch.no_grad()`, or under hooks that copy what autograd saves."""

from __future__ import annotations

import ast
import re

from autograd_fix.analysis.fixes.cures import Enclose, WithoutGrad
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.source_files import Module
from autograd_fix.findings import Edit, Span
from autograd_fix.passes import splicing


def wrap(cure: Enclose) -> list[Edit]:
    module, first, last = cure.module, cure.statements[0], cure.statements[-1]
    torch, imports = torch_name(module)
    copying = f"{torch}.autograd.graph.saved_tensors_hooks({torch}.clone, lambda saved: saved)"
    header = f"with {torch}.no_grad():" if isinstance(cure, WithoutGrad) else f"with {copying}:"
    indent = splicing.indentation(module, first)
    step = splicing.indentation_step(module)
    if indent is None or not splicing.ends_its_line(module, last):
        return [*imports, *_split_line(cure, header, step)]
    in_strings = {
        line
        for statement in cure.statements
        for node in ast.walk(statement)
        if isinstance(node, ast.Constant | ast.JoinedStr)
        for line in range(node.lineno + 1, syntax.end(node)[0] + 1)
    }
    edits = [splicing.prefix(module, first, f"{header}\n{indent}{step}")]
    for line in range(first.lineno + 1, syntax.end(last)[0] + 1):
        text = module.text_lines[line - 1]
        if text.strip() and line not in in_strings:
            edits.append(
                splicing.insert(module, line, len(indent) + 1 if text.startswith(indent) else 1, step)
            )
    return [*imports, *edits]


def _split_line(cure: Enclose, header: str, step: str) -> list[Edit]:
    """A `with` cannot follow `;` or `for ...:`, so the statements of that line each get their own."""
    module = cure.module
    block, place = module.around(cure.statements[0])[-1]
    low, high = place, place + len(cure.statements) - 1
    while low and syntax.end(block[low - 1])[0] == block[low].lineno:
        low -= 1
    while high + 1 < len(block) and syntax.end(block[high])[0] == block[high + 1].lineno:
        high += 1
    start, end = module.span(block[low]), module.span(block[high])
    indent = splicing.indentation(module, block[low])
    opening, column = "", start.column
    if indent is None:
        parent = module.around(block[low])[-2].statement
        indent = (splicing.indentation(module, parent) or "") + step
        opening, column = f"\n{indent}", len(module.text_lines[start.line - 1][: column - 1].rstrip()) + 1
    lines = []
    for statement in block[low : high + 1]:
        lines += [header] if statement is cure.statements[0] else []
        lines.append((step if statement in cure.statements else "") + splicing.text(module, statement))
    span = Span(start.line, column, end.end_line, end.end_column)
    return [Edit(module.path, span, opening + f"\n{indent}".join(lines))]


def torch_name(module: Module) -> tuple[str, list[Edit]]:
    """The name under which the file has torch, and the import to add if it has none."""
    for name, statements in module.bindings.items():
        for alias in (a for s in statements if isinstance(s, ast.Import) for a in s.names):
            if (alias.name, alias.asname) == ("torch", name) or (name == "torch" and alias.asname is None):
                return name, []
    if module.document.kind == "fragment" or re.search(
        r"(?<![\w.])(?<!from )(?<!import )torch\.", module.document.code
    ):
        return "torch", []
    body = module.tree.body
    from_torch = (s for s in body if isinstance(s, ast.Import | ast.ImportFrom) and "torch" in ast.unparse(s))
    not_a_header = (
        s
        for s in body
        if not (isinstance(s, ast.Expr) and isinstance(s.value, ast.Constant))
        and not (isinstance(s, ast.ImportFrom) and s.module == "__future__")
    )
    anchor = next(from_torch, None) or next(not_a_header)
    line = min([anchor.lineno, *(each.lineno for each in getattr(anchor, "decorator_list", ()))])
    gap = "\n\n" if isinstance(anchor, syntax.DEFINITIONS) else ""
    return "torch", [splicing.insert(module, line, 1, f"import torch\n{gap}")]
