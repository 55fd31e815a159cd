"""Mask IPython's own syntax in a cell."""

from __future__ import annotations

import re

from autograd_fix.source.masking import Masked, covered, end_of_logical_line, identifiers, parses

# The body runs once, in the notebook's namespace. That of `%%timeit` runs many times, in a function.
_PYTHON_CELLS = frozenset({"time", "capture", "prun", "debug", "autograd_fix"})
# The body cannot see the notebook's variables.
_FOREIGN_CELLS = frozenset(
    {"bash", "sh", "script", "cmd", "perl", "ruby", "python", "python2", "python3", "pypy", "shell"}
    | {"html", "HTML", "svg", "SVG", "js", "javascript", "latex", "markdown", "writefile", "file"}
)
# The arguments are words, not Python. IPython also takes these without their `%`.
_COMMANDS = frozenset(
    {"pip", "conda", "mamba", "uv", "cd", "ls", "ll", "pwd", "cat", "cp", "mv", "rm", "rmdir", "mkdir"}
    | {"env", "set_env", "matplotlib", "load_ext", "reload_ext", "autoreload", "config", "tensorboard"}
)

# Colab also takes comments above it.
_CELL_MAGIC = re.compile(r"(?P<above>(?:[^\S\n]*(?:#.*)?\n)*)[^\S\n]*%%(?P<name>\S*)(?P<options>.*)\n")
_TO_END_OF_LINE = r"(?:\\\n|.)*"
_TEXT = r"""'[^'\n]*'|"[^"\n]*\""""
_PROMPT = re.compile(r"^(?:>>>|\.\.\.)(?: |$)", re.MULTILINE)
_ESCAPE = re.compile(
    rf"[ \t\f]*(?P<target>(?:{_TEXT}|[\w.,*()\[\]: \t+-])+?=[ \t]*(?=[%!]))??"
    rf"(?P<magic>(?:[%?/,;]|!(?!=)){_TO_END_OF_LINE}|(?:{_TEXT}|[\w.*%\[\]:,-])+\?\??[ \t]*$)",
    re.MULTILINE,
)
_BARE_COMMAND = re.compile(rf"(?P<magic>(?:{'|'.join(sorted(_COMMANDS))})[ \t]+[^=\s(]{_TO_END_OF_LINE})")
_TIMED = re.compile(r"%time[ \t]+")
_EXPANSION = re.compile(r"\$[\w.]+|\{[^{}]*\}")


def mask_magics(cell: str) -> Masked:
    """The cell's lines all end in a line feed."""
    header = _CELL_MAGIC.match(cell)
    if header is None:
        return _mask_lines(without_prompts(cell))
    name, body = header["name"], cell[header.end() :]
    if name in _PYTHON_CELLS:
        inner = mask_magics(body)
        names = inner.opaque_names | identifiers(header["options"])
        # IPython takes the indentation off a body.
        is_indented = re.match(r"(?:[ \t]*(?:#.*)?\n)*[ \t]+[^\s#]", inner.code) is not None
        opening = header["above"] + covered(header[0][header.end("above") :], "if 1:" if is_indented else "")
        return Masked(opening + inner.code, names, (header[0], *inner.hidden))
    options = header["options"]
    names = _expanded_names(options) if name in _FOREIGN_CELLS else identifiers(f"{options} {body}")
    return Masked(covered(cell), names, (cell,))


def without_prompts(cell: str) -> str:
    """IPython takes a session that was pasted with its prompts. Here they become indentation."""
    return _PROMPT.sub(lambda match: covered(match[0]), cell) if cell.lstrip("\n").startswith(">>>") else cell


def _mask_lines(cell: str) -> Masked:
    pieces: list[str] = []
    names: set[str] = set()
    hidden: list[str] = []
    start = 0
    while start < len(cell):
        match = _ESCAPE.match(cell, start)
        if match is None and (match := _BARE_COMMAND.match(cell, start)) and parses(match[0]):
            match = None
        if match is None:
            end = end_of_logical_line(cell, start)
            pieces.append(cell[start:end])
        else:
            before, magic, end = cell[start : match.start("magic")], match["magic"], match.end() + 1
            timed = _TIMED.match(magic)
            if timed and not before[:1].isspace():
                # `%time` runs its statement once, here, so the analysis can see it.
                visible = before + covered(timed[0], "" if before else "0;") + magic[timed.end() :]
                if parses(visible):
                    pieces.append(visible + "\n")
                    hidden.append(timed[0])
                    start = end
                    continue
            pieces.append(before + covered(magic, "_" if before.strip() else "0") + cell[end - 1 : end])
            names |= _names_in(magic)
            hidden.append(magic)
        start = end
    return Masked("".join(pieces), frozenset(names), tuple(hidden))


def _names_in(magic: str) -> frozenset[str]:
    command, _, arguments = magic.partition(" ")
    if command.startswith("!") or command.lstrip("%") in _COMMANDS:
        return _expanded_names(magic)
    return identifiers(arguments if command.startswith("%") else magic)


def _expanded_names(command: str) -> frozenset[str]:
    return identifiers(" ".join(_EXPANSION.findall(command)))
