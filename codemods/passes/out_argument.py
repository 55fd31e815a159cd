"""`torch.add(a, b, out=a)` becomes `a = torch.add(a, b)`."""

from __future__ import annotations

from autograd_fix.analysis.fixes.cures import DropOut
from autograd_fix.findings import Edit
from autograd_fix.passes import splicing


def drop_out(cure: DropOut) -> list[Edit]:
    call = splicing.parse_call(cure.module, cure.call)
    arguments = [each for each in call.args if each.keyword is None or each.keyword.value != "out"]
    last = call.args[-1]
    has_comment = bool(arguments) and "#" in splicing.code(
        arguments[-1].with_changes(value=last.keyword or last.value)
    )
    if arguments and arguments[-1] is not last and not has_comment:
        arguments[-1] = arguments[-1].with_changes(
            comma=last.comma, whitespace_after_arg=last.whitespace_after_arg
        )
    new = splicing.code(call.with_changes(args=arguments))
    if cure.cast_like is not None:
        new += f".to({splicing.one_line(cure.module, cure.cast_like)}.dtype)"
    return [splicing.replace(cure.module, cure.call, new)]
