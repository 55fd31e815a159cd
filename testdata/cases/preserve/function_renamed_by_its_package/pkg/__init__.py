from .ops import _scale as scale
