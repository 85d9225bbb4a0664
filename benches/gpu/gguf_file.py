"""Writes a Qwen2 model as a Q4_K_M GGUF file of random blocks. It is for timing: its weights repeat."""

import json
import random
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .task import CHAT_TEMPLATE

ALIGNMENT = 32
# A prime, so that neighbouring rows differ.
DISTINCT_BLOCKS = 4099
NORMAL, CONTROL, UNUSED = 1, 3, 5

Value = int | float | str | list[int] | list[str]


class Kind(NamedTuple):
    number: int
    block_weights: int
    block_bytes: int


F32, Q4_K, Q6_K = Kind(0, 1, 4), Kind(12, 256, 144), Kind(14, 256, 210)


def encode(value: Value) -> tuple[int, bytes]:
    """GGUF's number for the value's type, and its bytes."""
    if isinstance(value, str):
        return 8, struct.pack("<Q", len(value.encode())) + value.encode()
    if isinstance(value, list):
        # Whole numbers are signed in a list.
        items = [(5, struct.pack("<i", item)) if isinstance(item, int) else encode(item) for item in value]
        return 9, struct.pack("<IQ", items[0][0], len(items)) + b"".join(data for _, data in items)
    return (4, struct.pack("<I", value)) if isinstance(value, int) else (6, struct.pack("<f", value))


def metadata(settings: dict[str, int], tokenizer: Path) -> dict[str, Value]:
    source = json.loads(tokenizer.read_text(encoding="utf-8"))
    known = {number: (text, NORMAL) for text, number in source["model"]["vocab"].items()}
    known |= {token["id"]: (token["content"], CONTROL) for token in source["added_tokens"]}
    tokens = [known.get(number, (f"[PAD{number}]", UNUSED)) for number in range(settings["vocab_size"])]
    return {
        "general.architecture": "qwen2",
        "qwen2.block_count": settings["num_hidden_layers"],
        "qwen2.context_length": 32768,
        "qwen2.embedding_length": settings["hidden_size"],
        "qwen2.feed_forward_length": settings["intermediate_size"],
        "qwen2.attention.head_count": settings["num_attention_heads"],
        "qwen2.attention.head_count_kv": settings["num_key_value_heads"],
        "qwen2.attention.layer_norm_rms_epsilon": 1e-6,
        "qwen2.rope.freq_base": 1e6,
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "qwen2",
        "tokenizer.ggml.tokens": [text for text, _ in tokens],
        "tokenizer.ggml.token_type": [kind for _, kind in tokens],
        "tokenizer.ggml.merges": [
            pair if isinstance(pair, str) else " ".join(pair) for pair in source["model"]["merges"]
        ],
        "tokenizer.ggml.eos_token_id": settings["eos_token_id"],
        "tokenizer.chat_template": CHAT_TEMPLATE,
    }


def tensors(settings: dict[str, int]) -> Iterator[tuple[str, Kind, list[int]]]:
    """Each one's name, type and sizes, width first. The types are those that llama-quantize chooses."""
    layers, hidden, inner = settings["num_hidden_layers"], settings["hidden_size"], settings["intermediate_size"]
    keys = hidden // settings["num_attention_heads"] * settings["num_key_value_heads"]
    yield "token_embd.weight", Q4_K, [hidden, settings["vocab_size"]]
    yield "output.weight", Q6_K, [hidden, settings["vocab_size"]]
    yield "output_norm.weight", F32, [hidden]
    for layer in range(layers):
        is_raised = not layers // 8 <= layer < 7 * layers // 8 or (layer - layers // 8) % 3 == 2
        raised = Q6_K if is_raised else Q4_K
        for name, kind, rows in [("attn_q", Q4_K, hidden), ("attn_k", Q4_K, keys), ("attn_v", raised, keys)]:
            yield f"blk.{layer}.{name}.weight", kind, [hidden, rows]
            yield f"blk.{layer}.{name}.bias", F32, [rows]
        yield f"blk.{layer}.attn_norm.weight", F32, [hidden]
        yield f"blk.{layer}.attn_output.weight", Q4_K, [hidden, hidden]
        yield f"blk.{layer}.ffn_norm.weight", F32, [hidden]
        yield f"blk.{layer}.ffn_gate.weight", Q4_K, [hidden, inner]
        yield f"blk.{layer}.ffn_up.weight", Q4_K, [hidden, inner]
        yield f"blk.{layer}.ffn_down.weight", raised, [inner, hidden]


def random_block(kind: Kind, width: int, generator: random.Random) -> bytes:
    """Random bits, under scales that give weights a mean of 0 and a variance of about 1 / width."""
    if kind == Q4_K:
        scale = width**-0.5 / 258
        return struct.pack("<2e", scale, 7.5 * scale) + generator.randbytes(kind.block_bytes - 4)
    if kind == Q6_K:
        return generator.randbytes(kind.block_bytes - 2) + struct.pack("<e", width**-0.5 / 1366)
    return struct.pack("<f", generator.uniform(-1, 1))


def write(path: Path, settings: dict[str, int], tokenizer: Path) -> Path:
    entries, listed = metadata(settings, tokenizer), list(tensors(settings))
    header = [b"GGUF", struct.pack("<IQQ", 3, len(listed), len(entries))]
    for key, value in entries.items():
        number, data = encode(value)
        header += [encode(key)[1], struct.pack("<I", number), data]
    # Every tensor's bytes are a multiple of the alignment, as its sizes are multiples of 16.
    sizes = [shape[0] // kind.block_weights * kind.block_bytes * [*shape, 1][1] for _, kind, shape in listed]
    for index, (name, kind, shape) in enumerate(listed):
        header += [
            encode(name)[1],
            struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind.number, sum(sizes[:index])),
        ]

    generator = random.Random(1)
    with path.open("wb") as file:
        file.writelines(header)
        file.write(bytes(-file.tell() % ALIGNMENT))
        for (_, kind, shape), size in zip(listed, sizes, strict=True):
            blocks = b"".join(random_block(kind, shape[0], generator) for _ in range(DISTINCT_BLOCKS))
            file.writelines(blocks[: size - start] for start in range(0, size, len(blocks)))
    return path
