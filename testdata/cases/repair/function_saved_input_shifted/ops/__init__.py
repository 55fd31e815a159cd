from .act import Swish as _Swish

swish = _Swish.apply
