"""Small models of timm, torchvision and transformers with random weights, and one seeded step on them."""

from __future__ import annotations

import importlib
import os
import pkgutil
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch

os.environ |= {"HF_HUB_OFFLINE": "1", "TRANSFORMERS_VERBOSITY": "critical"}
warnings.simplefilter("ignore")
torch.set_num_threads(1)
# Torchvision's compiled operators may be built for another torch, and no model here needs them.
torch.library.register_fake = lambda *args, **kwargs: lambda function: function

MAX_PARAMETERS = 14_000_000
_SMALL_NAMES = r"test_ atto femto pico nano xxs 0_?5|025 _xs b0 _n$ 18 tiny _t(_|$) small _s(_|$)".split()  # noqa: SIM905
_SIZES = {
    r"(hidden_size|d_model|n_embd|embed_dim|embedding_size|dim|emb_dim|word_embed_proj_dim)": 32,
    r"\w*(intermediate_size|ffn_dim|d_ff|d_inner|ffn_hidden_size)|hidden_dim|dff": 32,
    r"num_hidden_layers|n_layers?|num_layers|(num_)?(en|de)coder_layers": 2,
    r"\w*attention_heads|n_heads?|num_heads|num_key_value_heads": 2,
    r"head_dim|d_kv|d_head|v_head_dim|\w+_lora_rank": 16,
    r"rotary_dim|qk_(nope|rope)_head_dim": 8,
    r"num_(local_)?experts|n_routed_experts": 4,
    r"num_experts_per_tok": 2,
    r"n_group|topk_group|first_k_dense_replace": 1,
    r"vocab_size": 128,
    r"image_size": 64,
    r"(pad|bos|eos|decoder_start)_token_id": 1,
}


class Step(NamedTuple):
    outputs: list[torch.Tensor]
    gradients: list[torch.Tensor | None]


class Model(NamedTuple):
    module: torch.nn.Module
    inputs: dict[str, torch.Tensor]

    def step(self, *, autocast: bool = False) -> Step:
        torch.manual_seed(1)
        self.module.zero_grad()
        inputs = {name: tensor.clone() for name, tensor in self.inputs.items()}
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            result = self.module(inputs["x"]) if "x" in inputs else self.module(**inputs)
        outputs = [each for each in _tensors(result) if each.requires_grad]
        # A plain sum has no gradient through a final normalisation.
        sum((each * torch.randn(each.shape)).mean() for each in outputs).backward()
        return Step([each.detach() for each in outputs], [each.grad for each in self.module.parameters()])


def _tensors(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, Mapping | tuple | list):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors(each)


def same(ours: list[Any], theirs: list[Any], tolerance: float = 0.0) -> bool:
    """Equal dtypes and values. The tolerance is a share of the largest value in all of `theirs`."""
    if [each is None for each in ours] != [each is None for each in theirs]:
        return False
    pairs = [(a, b) for a, b in zip(ours, theirs, strict=True) if a is not None]
    if any(a.dtype != b.dtype or a.shape != b.shape for a, b in pairs):
        return False
    if all(torch.equal(a, b) for a, b in pairs):
        return True
    allowed = tolerance * max(float(b.abs().max()) for _, b in pairs if b.numel())
    return all(float((a - b).abs().max()) <= allowed for a, b in pairs if b.numel())


def families(library: str) -> dict[str, str]:
    """For each file or folder under the library's `models`, the name of a small model that it defines."""
    package = importlib.import_module(f"{library}.models")
    if library == "transformers":
        names = importlib.import_module("transformers.models.auto.modeling_auto").MODEL_MAPPING_NAMES
        return {each.name: each.name for each in pkgutil.iter_modules(package.__path__) if each.name in names}
    builder = package.model_entrypoint if library == "timm" else package.get_model_builder
    found: dict[str, str] = {}
    for name in sorted(
        package.list_models() if library == "timm" else package.list_models(package), key=_size
    ):
        found.setdefault(builder(name).__module__.rpartition(".")[2], name)
    return found


def _size(name: str) -> tuple[int, int, str]:
    hints = (rank for rank, hint in enumerate(_SMALL_NAMES) if re.search(hint, name))
    return next(hints, len(_SMALL_NAMES)), len(name), name


def _small_config(name: str) -> Any:
    from transformers import AutoConfig

    sizes: dict[str, float] = {}
    for key, value in vars(AutoConfig.for_model(name)).items():
        size = next((size for pattern, size in _SIZES.items() if re.fullmatch(pattern, key)), None)
        if type(value) is int and size is not None:
            sizes[key] = size
        elif type(value) is float and re.search("dropout|pdrop", key):
            sizes[key] = 0.1
    return AutoConfig.for_model(name, **sizes)


def _constructor(library: str, name: str) -> Callable[[], Any]:
    package = importlib.import_module(library)
    if library == "transformers":
        return lambda: package.AutoModel.from_config(_small_config(name), attn_implementation="eager")
    if library == "torchvision":
        return lambda: package.models.get_model(name, num_classes=10)
    is_fixed = package.get_pretrained_cfg_value(name, "fixed_input_size")
    return lambda: package.create_model(name, num_classes=10, **({"img_size": 64} if is_fixed else {}))


def is_small(library: str, name: str) -> bool:
    with torch.device("meta"):
        return sum(each.numel() for each in _constructor(library, name)().parameters()) <= MAX_PARAMETERS


def build(library: str, name: str) -> Model:
    """In training mode, and the same each time. Raises whatever the library does if the sizes do not suit."""
    construct = _constructor(library, name)
    torch.manual_seed(0)
    module = construct().train()
    with torch.no_grad():
        for parameter in module.parameters():
            if not parameter.any():  # a scale of zero would hide its branch's gradients
                parameter.normal_(std=0.1)
    kind = getattr(module, "main_input_name", "x")
    if kind == "input_ids":
        inputs = {kind: torch.randint(3, 100, (2, 8)), "attention_mask": torch.ones(2, 8, dtype=torch.long)}
        if getattr(module.config, "is_encoder_decoder", False):
            inputs["decoder_input_ids"] = torch.randint(3, 100, (2, 8))
        return Model(module, inputs)
    return Model(module, {kind: torch.randn((2, 2000) if kind == "input_values" else (2, 3, 64, 64))})
