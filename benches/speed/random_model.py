"""Writes a checkpoint of Qwen2.5-0.5B's shape with seeded random weights: random_model.py SMOLLM2_FOLDER OUT_FOLDER

So that the peer's converter reads it, it is a llama model, which leaves out Qwen's 27,648 biases. Its tokenizer is
SmolLM2's, filled up to Qwen's size with tokens that no text yields.
"""

import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors.torch import save_file

LAYERS, HIDDEN, INTERMEDIATE, VOCABULARY = 24, 896, 4864, 151_936
HEADS, KEY_VALUE_HEADS, HEAD_SIZE = 14, 2, 64


def matrix(outputs: int, inputs: int) -> torch.Tensor:
    """A variance of 1 / inputs keeps a product as large as its input."""
    bound = (3 / inputs) ** 0.5
    return torch.empty(outputs, inputs).uniform_(-bound, bound)


def weights() -> Iterator[tuple[str, torch.Tensor]]:
    yield "embed_tokens", matrix(VOCABULARY, HIDDEN)
    yield "norm", torch.ones(HIDDEN)
    for layer in range(LAYERS):
        for norm in "input_layernorm", "post_attention_layernorm":
            yield f"layers.{layer}.{norm}", torch.ones(HIDDEN)
        for letter, heads in ("q", HEADS), ("k", KEY_VALUE_HEADS), ("v", KEY_VALUE_HEADS), ("o", HEADS):
            yield f"layers.{layer}.self_attn.{letter}_proj", matrix(heads * HEAD_SIZE, HIDDEN)
        for name in "gate", "up":
            yield f"layers.{layer}.mlp.{name}_proj", matrix(INTERMEDIATE, HIDDEN)
        yield f"layers.{layer}.mlp.down_proj", matrix(HIDDEN, INTERMEDIATE)


def main(source: Path, out: Path) -> None:
    out.mkdir(exist_ok=True)
    shape = {
        "num_hidden_layers": LAYERS,
        "hidden_size": HIDDEN,
        "intermediate_size": INTERMEDIATE,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KEY_VALUE_HEADS,
        "vocab_size": VOCABULARY,
    }
    (out / "config.json").write_text(json.dumps(json.loads((source / "config.json").read_bytes()) | shape))

    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary |= {f"[PAD{token}]": token for token in range(len(vocabulary), VOCABULARY)}
    (out / "tokenizer.json").write_text(json.dumps(tokenizer))
    shutil.copyfile(source / "tokenizer_config.json", out / "tokenizer_config.json")

    torch.manual_seed(1)
    save_file({f"model.{name}.weight": weight.bfloat16() for name, weight in weights()}, out / "model.safetensors")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
