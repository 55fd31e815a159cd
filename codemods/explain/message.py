"""Find one of autograd's errors in pasted text, as terminals, notebooks and launchers mangle it."""

from __future__ import annotations

import html
import re
from bisect import bisect_right
from dataclasses import dataclass, field
from enum import Enum
from itertools import accumulate
from typing import NamedTuple


class Kind(Enum):
    """Each value matches the message of every release, once all white space is removed."""

    OVERWRITTEN = "modifiedbyanin-?placeoperation|isatversion[0-9]{1,18};expectedversion"
    SECOND_BACKWARD = "backwardthroughthegraphasecondtime"
    LEAF = "thatrequiresgrad(?:isbeing|hasbeen)usedinanin-?place|hasbeenmovedintothegraphinterior"
    MULTIPLE_VIEWS = "outputofafunctionthatreturnsmultipleviews"
    OVERLAP = "morethanoneelementofthewritten-totensor"
    FUNCTION_VIEW = "viewwascreatedinsideacustomFunction|BackwardHookFunction[a-z0-9]{0,9}isaview"
    NO_GRAD_VIEW = "viewwascreatedin(?:no_grad|inference)mode"
    INFERENCE_TENSOR = (
        "InplaceupdatetoinferencetensoroutsideInferenceMode|Inferencetensorscannotbesavedforbackward"
    )
    VMAP = r"vmap:(?:inplacearithmetic|aten::\w{1,40}\(self,)|doesn.tmatchthebroadcastshape"
    OUT_ARGUMENT = r"functionswithout=\.\.\.argumentsdon.tsupportautomaticdifferentiation"

    @property
    def is_raised_by_backward(self) -> bool:
        """Torch raises the others on the faulty line itself."""
        return self in (Kind.OVERWRITTEN, Kind.SECOND_BACKWARD)


@dataclass(frozen=True)
class Frame:
    file: str
    line: int
    is_cell: bool = False
    function: str = field(default="", compare=False)
    source: str = field(default="", compare=False)
    """The line of code that the traceback quotes."""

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
    installed: Frame | None = None
    """The line of an installed package's model that made the write, or saved the tensor."""
    is_distributed: bool = field(default=False, compare=False)
    """Whether the text speaks of DistributedDataParallel or of several GPUs."""

    @property
    def is_of_hook(self) -> bool:
        return (self.node or "").startswith("BackwardHookFunction")


class Mention(NamedTuple):
    """The lines, counted from 0, on which a message stands."""

    first: int
    last: int
    kind: Kind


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
FRAME = re.compile(
    r'File "(?P<quoted>[^"\n]{1,500})", line (?P<quoted_line>[0-9]{1,9})'
    r"|(?P<cell>(?:Cell|Input) In ?\[[0-9]{1,9}\])(?:, line (?P<cell_line>[0-9]{1,9})|, in )"
    r"|^(?:File |\W{1,3} )?(?P<bare>[^\n\"]{1,500}?\.py):(?P<bare_line>[0-9]{1,9})(?:, in | in |: in |$|: $)"
    r"|^(?P<old><ipython-input-[\w-]{1,40}>|\S{1,500}\.py) in (?=<|\w+\(|\w+$)",
    re.MULTILINE,
)
_FUNCTION = re.compile(r"(?:,? in )?(?:\w+\.)*(<module>|\w*)")
_POINTED_AT = re.compile(r"^(?:-*>|\u2502 \u2771) *(?P<line>[0-9]{1,9}) (?P<source>.*)", re.MULTILINE)
_INSTALLED = re.compile(r"(?:site|dist)-packages[\\/]")
# A project may have a folder called torch, so torch's own files are known by the next part of their path.
_TORCH_OR_PYTHON = re.compile(
    r"-packages[\\/]torch[\\/]|[\\/][Ll]ib[\\/](?:python[0-9.]+[\\/](?!site-|dist-)|runpy)|^<frozen"
    r"|(?:^|[\\/])torch[\\/](?:_[a-z]|(?:tensor|functional|overrides)\.py|utils[\\/](?:_|checkpoint|hooks)"
    r"|nn[\\/](?:modules|parallel|functional|init)|(?:autograd|optim|distributed|amp|cuda|fx)[\\/])"
)
_DISTRIBUTED = re.compile(
    r"\bDDP|Distributed ?Data ?Parallel|torchrun|torch[./\\]distributed|parallel[/\\]distributed"
    r"|SyncBatchNorm|\[rank[0-9]+\]|accelerate launch|distributed training|nproc.per.node"
    r"|\b(?:multi|multiple|several|two|three|four|eight|more than (?:one|1)|[2-9]|[1-9][0-9])[ -]?GPUs?\b",
    re.IGNORECASE,
)
_BEFORE, _AFTER = 300, 400
_MAX_TRACEBACK = 200_000


def plain_text(text: str) -> str:
    """Without what terminals, forums and word processors do to it."""
    text = _COLOUR.sub("", text).replace("\r\n", "\n").replace("\r", "\n").translate(_TYPOGRAPHY)
    return _MARKDOWN_ESCAPE.sub(r"\1", html.unescape(text) if _ENTITY.search(text) else text)


def is_library(file: str) -> bool:
    return bool(_INSTALLED.search(file) or _TORCH_OR_PYTHON.search(file))


def _kinds_in(text: str) -> list[Kind]:
    """Without `vmap`, a shape that does not broadcast is an ordinary mistake."""
    return [kind for kind in Kind if kind is not Kind.VMAP or "vmap" in text]


def mentions(text: str) -> list[Mention]:
    """Each place where plain text has the words of an error, in order."""
    lines = [_DECORATION.sub("", line) for line in _LINE_PREFIX.sub("", text).split("\n")]
    squeezed, ends = "".join(lines), list(accumulate(map(len, lines)))
    found: list[Mention] = []
    for kind in _kinds_in(text):
        opening = None
        for match in re.finditer(kind.value, squeezed, re.IGNORECASE):
            first, last = bisect_right(ends, match.start()), bisect_right(ends, match.end() - 1)
            # One message may have two of the phrases.
            if opening and match[0][:9] != opening[0][:9] and match.start() - opening.end() < _BEFORE:
                found[-1], opening = found[-1]._replace(last=last), None
            else:
                found.append(Mention(first, last, kind))
                opening = None if match[0].startswith("isatversion") else match
    return sorted(found, key=lambda each: each.first)


def parse(text: str, kind: Kind | None = None) -> TorchError | None:
    """The last error in the text, or the last of this kind."""
    plain = _LINE_PREFIX.sub("", plain_text(text))
    # A terminal wraps lines in the middle of a word.
    squeezed = _DECORATION.sub("", plain)
    kinds = [kind] if kind else _kinds_in(text)
    starts = {each: start for each in kinds if (start := _last_start(each, squeezed)) is not None}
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
        frames=tuple(each for each in frames if not is_library(each.file)),
        forward_frames=tuple(each for each in forward_frames if not is_library(each.file)),
        installed=_installed_model(forward_frames if kind.is_raised_by_backward else frames),
        is_distributed=_DISTRIBUTED.search(text[-_MAX_TRACEBACK:]) is not None,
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
    matches = list(FRAME.finditer(text))
    ends = [*(match.start() for match in matches[1:]), len(text)]
    frames = [_frame(match, text[match.end() : end]) for match, end in zip(matches, ends, strict=False)]
    if len(matches) > 1 and _is_innermost_first(text, matches[0].end(), matches[-1].end()):
        frames.reverse()
    return tuple(each for each in frames if each.line)


def _frame(match: re.Match[str], below: str) -> Frame:
    """Python quotes one line below the place. Notebooks quote several, with an arrow at the one."""
    file = match["quoted"] or match["cell"] or match["bare"] or match["old"]
    line = match["quoted_line"] or match["cell_line"] or match["bare_line"]
    heading, _, rest = below.partition("\n")
    source = rest.lstrip("\n").partition("\n")[0]
    if not match["quoted"] and (pointed := _POINTED_AT.search(rest)):
        line, source = line or pointed["line"], pointed["source"].strip(" \u2502")
    function = _FUNCTION.match(heading)
    is_cell = bool(match["cell"]) or "ipython-input" in file or "ipykernel_" in file
    return Frame(file, int(line or 0), is_cell, function[1] if function else "", source.strip(" `"))


def _installed_model(frames: tuple[Frame, ...]) -> Frame | None:
    """The innermost frame above torch, if an installed package's `forward` leads to it."""
    found = None
    for frame in frames:
        if not is_library(frame.file):
            found = None
        elif not _TORCH_OR_PYTHON.search(frame.file) and (found or "forward" in frame.function):
            found = frame
    return found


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
