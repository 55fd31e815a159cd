"""`a /= b` becomes `a = a / b`."""

from __future__ import annotations

import ast

from autograd_fix.analysis.fixes.cures import ExpandAssignment
from autograd_fix.analysis.safety.precision import Form
from autograd_fix.findings import Edit
from autograd_fix.passes import splicing

_LEVELS: tuple[tuple[type[ast.operator], ...], ...] = (
    (ast.BitOr,),
    (ast.BitXor,),
    (ast.BitAnd,),
    (ast.LShift, ast.RShift),
    (ast.Add, ast.Sub),
    (ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.MatMult),
    (ast.Pow,),
)
_METHODS: dict[type[ast.operator], str] = {
    ast.Add: "add_",
    ast.Sub: "sub_",
    ast.Mult: "mul_",
    ast.Div: "div_",
    ast.FloorDiv: "floor_divide_",
    ast.Mod: "remainder_",
    ast.Pow: "pow_",
    ast.BitOr: "bitwise_or_",
    ast.BitXor: "bitwise_xor_",
    ast.BitAnd: "bitwise_and_",
    ast.LShift: "bitwise_left_shift_",
    ast.RShift: "bitwise_right_shift_",
}
_PRECEDENCE = {operator: level for level, operators in enumerate(_LEVELS) for operator in operators}
_LOOSEST = (
    ast.BoolOp,
    ast.Compare,
    ast.IfExp,
    ast.Lambda,
    ast.Tuple,
    ast.Yield,
    ast.YieldFrom,
    ast.NamedExpr,
)


def expand(cure: ExpandAssignment) -> list[Edit]:
    import libcst as cst

    old = cst.ensure_type(splicing.parse_statement(cure.module, cure.statement), cst.AugAssign)
    target, value = splicing.one_line(cure.module, cure.statement.target), old.value
    if not value.lpar and _binds_loosely(cure.statement.value, cure.statement.op):
        value = value.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
    before, after = (getattr(old.operator, f"whitespace_{side}") for side in ("before", "after"))
    space = cst.SimpleWhitespace("" if before.empty else " ")
    operator = getattr(cst, type(old.operator).__name__.removesuffix("Assign"))(space, space)
    result: cst.BaseExpression = cst.BinaryOperation(cst.parse_expression(target), operator, value)
    if cure.form is Form.ON_A_CLONE:
        method = cst.parse_expression(f"{target}.clone().{_METHODS[type(cure.statement.op)]}")
        is_bare = isinstance(cure.statement.value, (ast.Tuple, ast.Yield, ast.YieldFrom))
        result = cst.Call(method, [cst.Arg(value if is_bare else old.value.with_changes(lpar=[], rpar=[]))])
    elif cure.form is Form.CAST_BACK:
        grouped = result.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
        result = cst.Call(
            cst.Attribute(grouped, cst.Name("to")), [cst.Arg(cst.parse_expression(f"{target}.dtype"))]
        )
    assigned = cst.AssignTarget(old.target, before, after)
    return [splicing.replace(cure.module, cure.statement, splicing.code(cst.Assign([assigned], result)))]


def _binds_loosely(value: ast.expr, operator: ast.operator) -> bool:
    """`a + (b + c)` keeps its parentheses too: floating-point addition is not associative."""
    if isinstance(value, ast.BinOp):
        return _PRECEDENCE[type(value.op)] <= _PRECEDENCE[type(operator)]
    return isinstance(value, _LOOSEST) or (isinstance(value, ast.UnaryOp) and isinstance(value.op, ast.Not))
