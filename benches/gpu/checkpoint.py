"""Writes a Qwen2 checkpoint with seeded random weights."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file

from .task import CHAT_TEMPLATE

QWEN_0_5B = {
    "num_hidden_layers": 24,
    "hidden_size": 896,
    "intermediate_size": 4864,
    "num_attention_heads": 14,
    "num_key_value_heads": 2,
    "vocab_size": 151936,
}
QWEN_7B = {
    "num_hidden_layers": 28,
    "hidden_size": 3584,
    "intermediate_size": 18944,
    "num_attention_heads": 28,
    "num_key_value_heads": 4,
    "vocab_size": 152064,
}
# Its head has a row for each of the tokenizer's tokens.
SMALL = {
    "num_hidden_layers": 2,
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
}
# K types need widths that are multiples of 256.
SMALL_FOR_K_TYPES = {**SMALL, "hidden_size": 256, "intermediate_size": 256}


def write(folder: Path, settings: dict[str, int], tokenizer: Path) -> Path:
    config = {
        "model_type": "qwen2",
        "tie_word_embeddings": True,
        "rope_theta": 1e6,
        "rms_norm_eps": 1e-6,
        "max_position_embeddings": 32768,
        **settings,
    }
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "chat_template.jinja").write_text(CHAT_TEMPLATE)
    shutil.copyfile(tokenizer, folder / "tokenizer.json")

    # On the meta device a model has names and shapes, and no values to initialise.
    models: Any = transformers.AutoModelForCausalLM
    with torch.device("meta"):
        outline = models.from_config(transformers.AutoConfig.from_pretrained(folder))
    generator = torch.Generator().manual_seed(1)
    shapes = {name: parameter.shape for name, parameter in outline.named_parameters() if name != "lm_head.weight"}
    tensors = {name: scaled(name, torch.randn(shape, generator=generator)).bfloat16() for name, shape in shapes.items()}
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


def scaled(name: str, noise: torch.Tensor) -> torch.Tensor:
    """Attention must be sharp enough for the answer to depend on the ticket, yet not magnify rounding."""
    if name.endswith("norm.weight"):
        return 1 + 0.2 * noise
    if name.endswith(".bias"):
        return 0.1 * noise
    gain = {"embed_tokens": 2.5, "q_proj": 1.4, "k_proj": 1.4}.get(name.split(".")[-2], 1.0)
    return noise.mul_(gain / noise.shape[1] ** 0.5)
