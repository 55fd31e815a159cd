"""Mask syntax that is newer than the running interpreter. LibCST, which knows it, says where it is."""

from __future__ import annotations

import sys
from itertools import accumulate

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

from autograd_fix.source.masking import Masked, covered, identifiers, parses


def mask_newer_syntax(text: str) -> Masked | None:
    """None if the text is not valid in any release of Python 3."""
    try:
        wrapper = MetadataWrapper(cst.parse_module(text), unsafe_skip_copy=True)
        masker = _Masker(text)
        wrapper.visit(masker)
    except (cst.ParserSyntaxError, cst.CSTValidationError, RecursionError, UnicodeError):
        return None
    code = text
    for start, mask in masker.masks:
        code = code[:start] + mask + code[start + len(mask) :]
    hidden = tuple(text[start : start + len(mask)] for start, mask in masker.masks)
    return Masked(code, frozenset(masker.opaque_names), hidden) if hidden and parses(code) else None


class _Masker(cst.CSTVisitor):
    METADATA_DEPENDENCIES = (PositionProvider,)

    def __init__(self, text: str) -> None:
        super().__init__()
        self.text = text
        self.line_starts = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
        self.masks: list[tuple[int, str]] = []
        self.opaque_names: set[str] = set()

    def offsets(self, node: cst.CSTNode) -> tuple[int, int]:
        where = self.get_metadata(PositionProvider, node)
        return (
            self.line_starts[where.start.line - 1] + where.start.column,
            self.line_starts[where.end.line - 1] + where.end.column,
        )

    def cover(self, start: int, end: int, head: str = "", tail: str = "") -> None:
        self.masks.append((start, covered(self.text[start:end], head, tail)))

    def on_visit(self, node: cst.CSTNode) -> bool:
        if isinstance(node, cst.TypeAlias):
            self.cover(self.offsets(node)[0], self.alias_end(node), f"{node.name.value}=(_", ")")
            return False
        if isinstance(node, cst.BaseString) or type(node).__name__ == "TemplatedString":
            self.mask_string(node)
            return False
        if isinstance(node, cst.FunctionDef | cst.ClassDef) and node.type_parameters:
            self.mask_type_parameters(node, node.type_parameters)
        elif isinstance(node, cst.ExceptHandler) and isinstance(node.type, cst.Tuple) and not node.type.lpar:
            start, end = self.offsets(node.type)
            self.masks.append((start, self.text[start:end].rstrip(",").replace(",", "|")))
        elif type(node).__name__ in ("LazyImport", "LazyImportFrom"):
            start = self.offsets(node)[0]
            keyword = "import" if type(node).__name__ == "LazyImport" else "from"
            self.cover(start, self.text.index(keyword, start) + len(keyword), keyword)
        elif type(node).__name__ == "StarredDictComp" or isinstance(
            getattr(node, "elt", None), cst.StarredElement
        ):
            self.mask_unpacking(node)
        elif sys.version_info < (3, 11) and _has_new_star(node):
            star = self.text.index("*", self.offsets(node)[0])
            self.cover(star, star + 1)
        return not isinstance(node, cst.TypeParameters)

    def mask_unpacking(self, comprehension: cst.CSTNode) -> None:
        """Without its star `[*a for a in b]` holds other things, so what it reads is out of sight."""
        start, end = self.offsets(comprehension)
        star = self.text.index("*", start)
        self.masks.append((star, "0:" if self.text.startswith("**", star) else " "))
        self.opaque_names |= identifiers(self.text[start:end])

    def alias_end(self, node: cst.TypeAlias) -> int:
        return self.offsets(node.value.rpar[-1] if node.value.rpar else node.value)[1]

    def mask_type_parameters(
        self, node: cst.FunctionDef | cst.ClassDef, parameters: cst.TypeParameters
    ) -> None:
        """The opening parenthesis moves up to the bracket, which keeps a list of several lines legal."""
        start, end = self.offsets(parameters.lbracket)[0], self.offsets(parameters.rbracket)[1]
        if isinstance(node, cst.FunctionDef) or isinstance(node.lpar, cst.LeftParen):
            self.cover(start, self.text.index("(", end) + 1, "(")
        else:
            self.cover(start, end, "(", ")")

    def mask_string(self, node: cst.CSTNode) -> None:
        if isinstance(node, cst.SimpleString):
            return
        start, end = self.offsets(node)
        source = self.text[start:end]
        if parses(f"({source})"):
            return
        reads = _Reads()
        node.visit(reads)
        head = f'(f"{{{",".join(sorted(reads.names))}}}"' if reads.names else '(""'
        fits = len(head) < len(source) and "\n" not in source[: len(head)]
        if reads.may_keep or not fits:
            self.opaque_names |= reads.names
        self.cover(start, end, head if fits else '(""', ")")


def _has_new_star(node: cst.CSTNode) -> bool:
    """`except*`, `x[*a]` and `*args: *Ts`."""
    if isinstance(node, cst.Annotation):
        return isinstance(node.annotation, cst.StarredElement)
    return isinstance(node, cst.ExceptStarHandler) or (isinstance(node, cst.Index) and node.star is not None)


class _Reads(cst.CSTVisitor):
    """The names in a string's fields, and whether the fields may do more than read them."""

    def __init__(self) -> None:
        super().__init__()
        self.names: set[str] = set()
        self.may_keep = False

    def on_visit(self, node: cst.CSTNode) -> bool:
        if isinstance(node, cst.Name):
            self.names |= identifiers(node.value)
        elif type(node).__name__ in ("Call", "NamedExpr", "Yield", "Await", "TemplatedString"):
            self.may_keep = True
        return True
