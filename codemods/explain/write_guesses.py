"""How well each write in a listing fits an error."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from autograd_fix.explain import nodes, write_cures, writes
from autograd_fix.explain.decoding import holds_integers
from autograd_fix.explain.guesses import Guess
from autograd_fix.explain.listing import Listing, called, names_in
from autograd_fix.explain.message import Kind, TorchError
from autograd_fix.explain.writes import Write
from autograd_fix.rules import Rule

_MAKERS_OF_VIEWS = {
    Kind.MULTIPLE_VIEWS: ("chunk", "split", "unbind"),
    Kind.OVERLAP: ("expand", "expand_as", "broadcast_to", "meshgrid"),
    Kind.FUNCTION_VIEW: ("apply",),
}


def guesses(listing: Listing, error: TorchError, rule: Rule) -> Iterator[Guess]:
    """`rule` is the one of an error that torch raises on the write itself."""
    if error.kind is Kind.SECOND_BACKWARD:
        return
    quoted = {
        "".join(each.source.split()) for each in error.frames[-1:] if not error.kind.is_raised_by_backward
    }
    for write in writes.spelled_in(listing):
        line, source = _place(write, listing)
        if not (writes.is_on_tensor(write, listing) or "".join(source.split()) in quoted):
            continue
        if error.kind is Kind.OVERWRITTEN:
            if _is_counted(write, error):
                weight, cause = _as_overwrite(write, listing, error)
                own = (
                    Rule.SLICE_OVERWRITTEN_IN_LOOP if _is_to_a_part(write) else Rule.SAVED_TENSOR_OVERWRITTEN
                )
                yield Guess(line, source, own, weight, cause, write_cures.out_of_place(write, listing))
        elif write.statement.is_recorded and (write.how == "out" or error.kind is not Kind.OUT_ARGUMENT):
            cures = {Kind.LEAF: write_cures.of_leaf, Kind.VMAP: write_cures.under_vmap}
            cure = cures.get(error.kind, write_cures.out_of_place)(write, listing)
            yield Guess(line, source, rule, *_as_refused(write, listing, error), cure)


def _place(write: Write, listing: Listing) -> tuple[int, str]:
    node = write.statement.node
    if write.how == "flag" and write.value is not None and node.lineno != node.end_lineno:
        return write.value.lineno, listing.lines[write.value.lineno - 1].strip()
    return node.lineno, listing.source(node)


def _is_to_a_part(write: Write) -> bool:
    return isinstance(write.target, ast.Subscript)


def _is_counted(write: Write, error: TorchError) -> bool:
    """Under `no_grad`, only what outlives the block can be a tensor that a graph has saved."""
    is_result = error.node is not None and not nodes.is_view(nodes.op_name(error.node))
    return write.statement.is_recorded or ("." in write.name and not is_result)


def _subject(write: Write) -> str:
    if write.how == "flag":
        return f"With `inplace=True`, `{called(write.node)}` overwrites its input"
    return f"This line overwrites {'a part of ' * _is_to_a_part(write)}{_target(write)}"


def _target(write: Write) -> str:
    return f"`{write.name}`" if write.name else "a tensor"


def _as_overwrite(write: Write, listing: Listing, error: TorchError) -> tuple[int, str]:
    named = nodes.op_name(error.node) if error.node else ""
    makers = [each for each in writes.makers(write, listing) if each]
    is_named = bool(named) and nodes.family(named) in map(nodes.family, makers)
    keeper = next((each for each in makers if nodes.saves_its_output(each)), None)
    reader = writes.earlier_reader(write, listing)
    if is_named and nodes.saves_its_output(named):
        weight, saver = 8, f"which `{keeper or named}` made and saved for the backward pass"
    elif write.own_reads:
        weight, saver = 5, "after the right-hand side has saved it for the backward pass"
    elif keeper:
        weight, saver = 2 if named else 5, f"which `{keeper}` made and saved for the backward pass"
    elif reader:
        weight, saver = 3, f"which `{listing.source(reader.node)}` may have saved for the backward pass"
    else:
        weight, saver = 0, "which an earlier op may have saved for the backward pass"
    weight += 3 * (is_named and not nodes.saves_its_output(named))
    if _is_to_a_part(write):
        weight += 4 * (named in nodes.ITEM_ASSIGNMENTS or nodes.is_view(named)) + bool(write.statement.loops)
    elif named and nodes.family(write.op) == nodes.family(named):
        # An in-place ReLU leaves the same name as any other, and is seldom at fault itself.
        weight += 1 if write.how == "flag" else 4
    elif write.how == "flag" and "dropout" in write.op:
        weight += 2 * (not makers)
    if write.how == "operator" and write.target and listing.is_plain(write.target, write.statement):
        weight -= 3  # nothing saves a running sum
    if error.shape is not None and not named and not holds_integers(error):
        weight -= 6 * bool(keeper or write.how == "flag")  # for an op's result, the message would name the op
    if any(write.name in _names_on(frame.source) for frame in error.forward_frames[-1:]):
        weight += 5
    return weight, f"{_subject(write)}, {saver}."


def _names_on(source: str) -> set[str]:
    try:
        tree = ast.parse(source.removeprefix("return "))
    except (SyntaxError, ValueError):
        return set()
    return names_in(tree) | {each.id for each in ast.walk(tree) if isinstance(each, ast.Name)}


def _as_refused(write: Write, listing: Listing, error: TorchError) -> tuple[int, str]:
    if error.kind is Kind.LEAF:
        is_leaf = write_cures.requires_grad(write.name, write, listing)
        is_weight = write.name.endswith((".weight", ".bias"))
        is_update = write.value is not None and any(e.endswith(".grad") for e in names_in(write.value))
        weight = 6 * (is_leaf or is_weight or is_update) + (error.through_view == _is_to_a_part(write))
        return weight, f"{_subject(write)}, which is a leaf that requires grad."
    origin = listing.origin(write.name, write.statement)
    makers = _MAKERS_OF_VIEWS.get(error.kind, ())
    maker = next((called(call) for call in (origin.calls if origin else ()) if called(call) in makers), None)
    if maker:
        return 6, f"{_subject(write)}, which is a view that `{maker}` returned."
    is_row = error.kind is Kind.MULTIPLE_VIEWS and origin is not None and isinstance(origin.node, ast.For)
    return 4 * is_row, f"{_subject(write)}."
