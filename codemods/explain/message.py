"""Find one of autograd's errors in pasted text, as terminals, notebooks and launchers mangle it."""

from __future__ import annotations

import html
import re
from dataclasses import dataclass
from enum import Enum


class Kind(Enum):
    """Each value matches the message of every release, once all white space is removed."""

    OVERWRITTEN = "modifiedbyanin-?placeoperation|isatversion[0-9]{1,18};expectedversion"
    SECOND_BACKWARD = "backwardthroughthegraphasecondtime"
    LEAF = "thatrequiresgrad(?:isbeing|hasbeen)usedinanin-?place|hasbeenmovedintothegraphinterior"
    MULTIPLE_VIEWS = "outputofafunctionthatreturnsmultipleviews"
    OVERLAP = "morethanoneelementofthewritten-totensor"
    FUNCTION_VIEW = "viewwascreatedinsideacustomFunction"
    NO_GRAD_VIEW = "viewwascreatedin(?:no_grad|inference)mode"
    INFERENCE_TENSOR = (
        "InplaceupdatetoinferencetensoroutsideInferenceMode|Inferencetensorscannotbesavedforbackward"
    )
    VMAP = "vmap:inplacearithmetic"
    OUT_ARGUMENT = r"functionswithout=\.\.\.argumentsdon.tsupportautomaticdifferentiation"


@dataclass(frozen=True)
class Frame:
    file: str
    line: int
    is_cell: bool = False

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}" if self.is_cell else f"{self.file}:{self.line}"


@dataclass(frozen=True)
class TorchError:
    """What the text says. Old releases and cut messages leave some of it out."""

    kind: Kind
    tensor_type: str | None = None
    """Such as `torch.cuda.FloatTensor`."""
    shape: tuple[str, ...] | None = None
    """As text, since people write `batch` for a size."""
    output: int = 0
    node: str | None = None
    """The graph node after "output 0 of", as it is spelled there."""
    versions: tuple[int, int] | None = None
    """The version that was found, and the one that was expected."""
    through_view: bool = False
    """Whether the write went through a view of the leaf, or to the base of the view."""
    failed_node: str | None = None
    """The node that anomaly mode blames, which is the op that saved the tensor."""
    frames: tuple[Frame, ...] = ()
    """The user's own frames in the traceback, innermost last."""
    forward_frames: tuple[Frame, ...] = ()
    """The same for anomaly mode's traceback of the forward call."""


# The escape itself is often lost in a paste, or spelled out as it is in a notebook's JSON.
_COLOUR = re.compile(
    r"(?:\x1b|\u241b|\ufffd|\\x1b|\\u001b|\\033|\^\[)?\[[0-9;]{1,40}m|\x1b\[[0-9;?]{0,40}[A-Za-z]"
)
_LINE_PREFIX = re.compile(r"^(?:\[(?:rank|default)[0-9]+\]:|>|#|E(?= )|[ \t])+", re.MULTILINE)
_DECORATION = re.compile(r"\\[nr]|[\s`*\u2500-\u257f\u200b]")

_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u00a0\u2212\u2013", "''\"\" --", "\u200b\ufeff")
_MARKDOWN_ESCAPE = re.compile(r"\\([#*\[\]()<>=+`|-]|_(?![^\n\"]*\.py\"))")
_ENTITY = re.compile("&(?:lt|gt|amp|quot);")

_OPENING = re.compile("RuntimeError|oneofthevariables")
_NODE = r"(?P<node>[\w:]{1,120}?)"
_TENSOR = re.compile(r"\[(?P<type>[\w.]{1,60}(?:Tensor|Type))\[(?P<shape>[\w,]{0,200})\]\]")
_PRODUCER = re.compile(rf"output(?P<output>[0-9]{{1,6}})of{_NODE}(?:,|isaview|isatversion|$)", re.IGNORECASE)
_VERSIONS = re.compile(r"isatversion([0-9]{1,18});expectedversion([0-9]{1,18})")
_THROUGH_VIEW = re.compile(r"viewofaleafVariable|itsbaseoranotherview", re.IGNORECASE)
_ANOMALY = re.compile(r"Error\s+detected\s+in\s+([\w:]{1,120})")
_FRAME = re.compile(
    r'File "(?P<quoted>[^"\n]{1,500})", line (?P<quoted_line>[0-9]{1,9})'
    r"|(?P<cell>(?:Cell|Input) In ?\[[0-9]{1,9}\]), line (?P<cell_line>[0-9]{1,9})"
    r"|^(?:File |\W{1,3} )?(?P<bare>[^\n\"]{1,500}?\.py):(?P<bare_line>[0-9]{1,9})(?:, in | in |: in |$|: $)",
    re.MULTILINE,
)
_LIBRARY = re.compile(r"[\\/](?:site-packages|dist-packages|torch|lib[\\/]python[0-9.]+)[\\/]|^<frozen")
_BEFORE, _AFTER = 300, 400
_MAX_TRACEBACK = 200_000


def plain_text(text: str) -> str:
    """Without what terminals, forums and word processors do to it."""
    text = _COLOUR.sub("", text).replace("\r\n", "\n").replace("\r", "\n").translate(_TYPOGRAPHY)
    return _MARKDOWN_ESCAPE.sub(r"\1", html.unescape(text) if _ENTITY.search(text) else text)


def parse(text: str) -> TorchError | None:
    """The last such error in the text, which is the one that ended the program."""
    plain = _LINE_PREFIX.sub("", plain_text(text))
    # A terminal wraps lines in the middle of a word.
    squeezed = _DECORATION.sub("", plain)
    starts = {kind: start for kind in Kind if (start := _last_start(kind, squeezed)) is not None}
    if not starts:
        return None
    kind = max(starts, key=starts.__getitem__)
    start = starts[kind]
    before = _OPENING.split(squeezed[max(start - _BEFORE, 0) : start])[-1]
    message = before + squeezed[start : start + _AFTER]
    tensor, producer, versions = (_last(pattern, message) for pattern in (_TENSOR, _PRODUCER, _VERSIONS))
    if kind is Kind.OVERWRITTEN and not (tensor or producer or versions):  # a post may quote its parts apart
        tensor, producer, versions = (
            _last(each, squeezed[-_MAX_TRACEBACK:]) for each in (_TENSOR, _PRODUCER, _VERSIONS)
        )
    failed_node, forward_frames, frames = _tracebacks(plain[-_MAX_TRACEBACK:])
    return TorchError(
        kind,
        tensor_type=tensor["type"] if tensor else None,
        shape=tuple(size for size in tensor["shape"].split(",") if size) if tensor else None,
        output=int(producer["output"]) if producer else 0,
        node=producer["node"] if producer else None,
        versions=(int(versions[1]), int(versions[2])) if versions else None,
        through_view=_THROUGH_VIEW.search(message) is not None,
        failed_node=failed_node,
        frames=frames,
        forward_frames=forward_frames,
    )


def _last(pattern: re.Pattern[str], text: str) -> re.Match[str] | None:
    return max(pattern.finditer(text), key=re.Match.start, default=None)


def _last_start(kind: Kind, squeezed: str) -> int | None:
    match = _last(re.compile(kind.value, re.IGNORECASE), squeezed)
    return match.start() if match else None


def _tracebacks(text: str) -> tuple[str | None, tuple[Frame, ...], tuple[Frame, ...]]:
    """Anomaly mode's node, the frames of its forward call, and the frames of the error."""
    anomaly = _last(_ANOMALY, text)
    if anomaly is None:
        return None, (), _frames(text.rpartition("Traceback (most recent call last)")[2])
    forward, _, backward = text[anomaly.end() :].partition("Traceback (most recent call last)")
    return anomaly[1], _frames(forward.partition("Previous calculation was induced")[0]), _frames(backward)


def _frames(text: str) -> tuple[Frame, ...]:
    matches = list(_FRAME.finditer(text))
    if len(matches) > 1 and _is_innermost_first(text, matches[0].end(), matches[-1].end()):
        matches.reverse()
    frames = []
    for match in matches:
        group = next(name for name in ("quoted", "cell", "bare") if match[name])
        if not _LIBRARY.search(match[group]):
            frames.append(Frame(match[group], int(match[f"{group}_line"]), group == "cell"))
    return tuple(frames)


def _is_innermost_first(text: str, first: int, last: int) -> bool:
    """As debuggers print it. `first` and `last` are where the places of those frames end."""
    head, tail = (text[start:].split("\n", 2)[:2] for start in (first, last))
    if "<module>" in head[0] or "<module>" in tail[0]:
        return "<module>" not in head[0] and "runpy" not in text[:first]
    return (
        "backward(" in "".join(head)
        and "backward(" not in "".join(tail)
        and "torch" not in text[last - 80 : last]
    )
