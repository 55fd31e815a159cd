from .moco import MoCo
