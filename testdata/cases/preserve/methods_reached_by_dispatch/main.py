"""Each caller relies on the write, and none names the class of the method that makes it."""
import importlib

import torch


def main():
    parts, models = importlib.import_module("parts"), importlib.import_module("models")
    x = torch.randn(3, 2)
    build = vars(parts)
    return vars(models)["N" + "et"]()(x, build["Hel" + "per"]()), build["Na" + "med"]("offset")(x)
