"""The few names that serve as evidence. They only ever weaken a finding or decline a fix."""

from __future__ import annotations

import re

_INITIALISER = re.compile(r"init(?!__|ial)|reset|load|fuse|convert|tie_|resize_.*embed|prune|checkpoint")
_INTEGERS = re.compile(r"(^|_)(ids|idx|index|indices|labels|lengths)$|attention_mask$|^targets$")
_NOT_A_SIGNAL = re.compile(r"ids?$|idx|ind(ex|ices)|mask|label|target|token|pos|len|size|shape|step|text|^t$")
_STATE = re.compile(
    r"cache|buf(fer)?s?($|_)|memory|past|queue|bank|running|(?<!hidden_)state$|^(out|dst|dest)$"
)


_NO_ACTIVATION = re.compile(r"drop|pool|identity|flatten|upsampl")


def may_be_activation(layer: str) -> bool:
    return _NO_ACTIVATION.search(layer.lower()) is None


def is_initialiser(function: str) -> bool:
    """Frameworks call these under `no_grad`, out of our sight."""
    return _INITIALISER.search(function) is not None


def holds_integers(parameter: str) -> bool:
    return _INTEGERS.search(parameter) is not None


def is_signal(parameter: str) -> bool:
    """Whether a module's first input is presumably what the layers before it computed."""
    return _NOT_A_SIGNAL.search(parameter) is None


def holds_state(parameter: str) -> bool:
    return _STATE.search(parameter) is not None


def is_dataset(base_class: str) -> bool:
    return base_class.endswith("Dataset")


def is_private(function: str) -> bool:
    """Code outside the project does not call it."""
    return function.startswith("_") and not function.endswith("__")
