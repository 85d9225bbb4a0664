"""Writes transformers' f32 logits for each list in FOLDER/tokens.json, as FOLDER/N.npy: f32_logits.py MODEL FOLDER"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy
import torch
import transformers


def main(source: Path, folder: Path) -> None:
    models: Any = transformers.AutoModelForCausalLM
    model = models.from_pretrained(source, dtype=torch.float32)
    with torch.no_grad():
        for index, tokens in enumerate(json.loads((folder / "tokens.json").read_bytes())):
            numpy.save(folder / f"{index}.npy", model(torch.tensor([tokens])).logits[0].numpy())


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
