"""Replaces views that refuse writes (`chunk`, `split`, `unbind`, iteration) by ones that accept them."""

from __future__ import annotations

import ast

from autograd_fix.analysis.fixes.cures import IndexInstead
from autograd_fix.findings import Edit
from autograd_fix.passes import splicing


def index_instead(cure: IndexInstead) -> list[Edit]:
    module, node = cure.module, cure.expression
    index = splicing.unused_name(module, node, "i", "index")

    def spelt(part: ast.expr) -> str:
        text = splicing.one_line(module, part)
        is_atom = splicing.is_primary(part) or isinstance(
            part, ast.Constant | ast.UnaryOp | ast.List | ast.Tuple
        )
        return text if is_atom else f"({text})"

    if cure.op == "iteration":
        tensor = spelt(node)
        return [splicing.replace(module, node, f"[{tensor}[{index}] for {index} in range(len({tensor}))]")]
    assert isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
    is_function = isinstance(node.func.value, ast.Name) and _is_torch(cure, node.func.value.id)
    given = [*([] if is_function else [node.func.value]), *node.args]
    given += [keyword.value for keyword in node.keywords if keyword.arg != "dim"]
    given += [keyword.value for keyword in node.keywords if keyword.arg == "dim"]
    tensor, *rest = map(spelt, given)
    dim = rest[-1] if len(rest) == (1 if cure.op == "unbind" else 2) else "0"
    size = f"{tensor}.size({dim})"
    if cure.op == "unbind":
        # TorchScript has no generators.
        target = getattr(module.around(node)[-1].statement, "targets", [None])[0]
        is_unpacked = (
            isinstance(target, ast.Tuple)
            and getattr(module.around(node)[-1].statement, "value", None) is node
        )
        count = (
            len(target.elts)
            if isinstance(target, ast.Tuple)
            and is_unpacked
            and not any(isinstance(each, ast.Starred) for each in target.elts)
            else 0
        )
        new = ", ".join(f"{tensor}.select({dim}, {number})" for number in range(count))
        new = new if count > 1 else f"[{tensor}.select({dim}, {index}) for {index} in range({size})]"
    elif isinstance(sizes := given[1], ast.List | ast.Tuple):
        new = f"{tensor}.tensor_split([{', '.join(_running_sums(list(map(spelt, sizes.elts[:-1]))))}], {dim})"
    elif cure.op == "chunk":
        # `tensor_split` spreads a remainder over the first pieces, and `chunk` shortens the last.
        step = f"-(-{size} // {rest[0]})"
        pieces = "2" if rest[0] == "2" else f"list(range(0, {size}, {step}))[1:]"
        new = f"{tensor}.tensor_split({pieces}, {dim})"
    else:
        lengths = f"[piece.size({dim}) for piece in {splicing.one_line(module, node)}]"
        pieces = f"list(range({rest[0]}, {size}, {rest[0]}))"
        if not isinstance(sizes, ast.Constant | ast.BinOp):
            pieces = (
                f"[sum({lengths}[:{index}]) for {index} in range(1, len({splicing.one_line(module, node)}))]"
            )
        new = f"{tensor}.tensor_split({pieces}, {dim})"
    return [splicing.replace(module, node, new)]


def _is_torch(cure: IndexInstead, name: str) -> bool:
    return name == "torch" or any(isinstance(each, ast.Import) for each in cure.module.bindings.get(name, ()))


def _running_sums(sizes: list[str]) -> list[str]:
    if all(size.isdigit() for size in sizes):
        return [str(sum(map(int, sizes[:count]))) for count in range(1, len(sizes) + 1)]
    return [" + ".join(sizes[:count]) for count in range(1, len(sizes) + 1)]
