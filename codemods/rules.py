"""The registry of rules. Codes and names are public: they never change their meaning."""

from __future__ import annotations

from enum import Enum


class Rule(Enum):
    """AGF0xx are the migration's warnings, AGF1xx faulty writes, AGF2xx faults of a training loop."""

    AUGMENTED_ASSIGNMENT = "AGF001"
    ITEM_ASSIGNMENT = "AGF002"
    INPLACE_FLAG = "AGF003"
    INPLACE_METHOD = "AGF004"
    OUT_ARGUMENT = "AGF005"
    SAVED_TENSOR_OVERWRITTEN = "AGF101"
    SLICE_OVERWRITTEN_IN_LOOP = "AGF102"
    LEAF_WRITTEN = "AGF103"
    SHARED_VIEW_WRITTEN = "AGF104"
    UNTRACKED_WRITE = "AGF105"
    FUNCTION_SAVED_TENSOR = "AGF106"
    STALE_STEP = "AGF201"
    CARRIED_GRAPH = "AGF202"
    DDP_DOUBLE_FORWARD = "AGF203"
    FREED_GRAPH = "AGF204"

    @property
    def code(self) -> str:
        return self.value

    @property
    def slug(self) -> str:
        """The rule's name as users write it, such as `stale-step`."""
        return self.name.lower().replace("_", "-")
