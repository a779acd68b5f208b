"""SigLIP 2 B/16 (Tschannen et al. 2025): an image tower, and a text tower that embeds class names beside it."""

import string
from collections.abc import Sequence

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor, nn

from dlstl.models.downloads import download

NAME = "siglip2"
IMAGE_TOWER = "vit_base_patch16_siglip_224"  # timm's name for the architecture
_REPOSITORY = "timm/ViT-B-16-SigLIP2"
_WIDTH, _HEADS, _LAYERS, _TOKENS = 768, 12, 12, 64
_PROMPT = "this is a photo of {}"
_LAYER_NAMES = {"attn.": "self_attn.", "ln_": "norm", "mlp.c_fc": "linear1", "mlp.c_proj": "linear2"}


def published_weights() -> str:
    return download(_REPOSITORY, "open_clip_model.safetensors")


def image_weights(file: str) -> dict[str, Tensor]:
    return _tower(file, "visual.trunk.")


def embed_names(names: Sequence[str], device: torch.device, file: str = "") -> np.ndarray:
    """(classes, 768) unit rows, to be compared with the image tower's embeddings."""
    file, tokens = file or published_weights(), _tokens(names)
    weights = _tower(file, "text.", without="token_embedding")
    with safe_open(file, "pt") as stored:  # most of the file is the vocabulary, of which few rows are needed
        vocabulary = stored.get_slice("text.token_embedding.weight")
        used, places = np.unique(tokens, return_inverse=True)
        words = torch.cat([vocabulary[token : token + 1] for token in used.tolist()])
    layers = nn.Sequential(*(_layer(weights, number) for number in range(_LAYERS))).to(device).eval()
    with torch.inference_mode():
        batches = torch.from_numpy(places.reshape(tokens.shape)).split(32)
        last = torch.cat(
            [layers((words[b] + weights["positional_embedding"]).to(device))[:, -1].cpu() for b in batches]
        )
        last = nn.functional.layer_norm(last, (_WIDTH,), weights["ln_final.weight"], weights["ln_final.bias"], 1e-6)
        projected = nn.functional.linear(last, weights["text_projection.weight"], weights["text_projection.bias"])
        return nn.functional.normalize(projected).numpy()


def _tokens(names: Sequence[str]) -> np.ndarray:
    """As the tower was trained: lower case, without punctuation, and padded with 0."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(download(_REPOSITORY, "tokenizer.json")).compile()
    spaced = str.maketrans(dict.fromkeys(string.punctuation, " ") | {"'": ""})
    tokens = np.zeros((len(names), _TOKENS), np.int64)
    for row, name in zip(tokens, names, strict=True):
        *words, end = tokenizer.encode(_PROMPT.format(" ".join(name.translate(spaced).lower().split()))).ids
        ids = [*words[: _TOKENS - 1], end]
        row[: len(ids)] = ids
    return tokens


def _layer(weights: dict[str, Tensor], number: int) -> nn.Module:
    gelu = nn.GELU("tanh").forward  # not the module, which torch's fused path would take for the exact GELU
    layer = nn.TransformerEncoderLayer(_WIDTH, _HEADS, 4 * _WIDTH, 0, gelu, 1e-6, True, True, device="meta")
    prefix, own = f"transformer.resblocks.{number}.", {}
    for key, tensor in weights.items():
        for theirs, ours in _LAYER_NAMES.items():
            if key.startswith(prefix + theirs):
                own[ours + key.removeprefix(prefix + theirs)] = tensor
    layer.load_state_dict(own, assign=True)
    return layer


def _tower(file: str, prefix: str, without: str = "\0") -> dict[str, Tensor]:
    with safe_open(file, "pt") as stored:
        keys = stored.keys()
        return {k.removeprefix(prefix): stored.get_tensor(k) for k in keys if k.startswith(prefix) and without not in k}
