"""Columns of free text, as the embeddings of a Hugging Face sentence model."""

import json
import logging
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from safetensors import SafetensorError

from unfading.contract import Array
from unfading.errors import InputError, first_line, needs_sentence_model
from unfading.features.backbone import Backbone
from unfading.runtime.devices import pick_device
from unfading.state.hashing import fingerprint

WORTH_CACHING = 32
# Stored models hold the embeddings of these texts, so they must never change.
PROBES = ("a b c d e f g h", "Which model is this? It was made in 2024, for 3 tasks.")


class Sentences(Backbone):
    """sentence-transformers pools, scales and prompts as the model's own files say."""

    precision = "float32"

    def __init__(self, name: str, device: str, prefix: str | None = None) -> None:
        """`prefix` goes before each text. If None, it is the one that the model asks for."""
        self.name, self.model = name, _load(name, device)
        asks_for_query = re.search(r"\be5-(small|base|large)(-v2)?$", name.rstrip("/"))
        if prefix is None:
            prefix = "query: " if asks_for_query and not self.model.default_prompt_name else ""
        self.prefix = prefix
        weights = [
            fingerprint(k, v.cpu().numpy()) for k, v in sorted(self.model.state_dict().items())
        ]
        self.hash_of_weights = fingerprint(weights)
        prompt = self.model.prompts.get(self.model.default_prompt_name)
        tokens = (
            self.model.tokenizer(list(PROBES))["input_ids"]
            if callable(self.model.tokenizer)
            else []
        )
        setup = [repr(self.model), self.model.max_seq_length, prompt, self.prefix, tokens]
        self.identity = f"{fingerprint(weights, setup)}-text"
        self.width = self.cached_probe.shape[1]

    def probe(self) -> Array:
        return self.compute(np.array(PROBES, dtype=object))

    def key(self, texts: Any) -> str:
        return fingerprint(texts.tolist())

    def compute(self, texts: Any) -> Array:
        prompt = self.prefix if self.prefix else None
        embeddings = self.model.encode(texts.tolist(), prompt=prompt, show_progress_bar=False)
        return np.asarray(embeddings, np.float32)

    def columns(self, cells: Mapping[str, pl.Series], warnings: list[str]) -> Array:
        """Each column's embeddings, and a flag of a missing text, side by side."""
        parts = []
        for name, column in cells.items():
            # In sorted order, the same texts get the same padding, and so the same last digits.
            texts = column.drop_nulls().unique().sort()
            embed = self.features if len(texts) >= WORTH_CACHING else self.compute
            table = np.zeros((len(texts) + 1, self.width + 1), np.float32)
            table[:-1, :-1], table[-1, -1] = embed(texts.to_numpy()) if len(texts) else 0, 1
            parts.append(table[(column.rank("dense") - 1).fill_null(len(texts)).to_numpy()])
            warnings += self._cut_short(name, texts)
        return np.hstack(parts)

    def _cut_short(self, column: str, texts: pl.Series) -> list[str]:
        most = self.model.max_seq_length
        long = texts.filter(texts.str.len_chars() > most - 2).to_list()
        tokens = self.model.tokenizer(long, verbose=False)["input_ids"] if long else []
        cut = sum(len(each) > most for each in tokens)
        if not cut:
            return []
        return [f"Column '{column}': {cut:,} texts are cut at the model's {most} tokens."]


@lru_cache(maxsize=2)
def load_sentences(name: str | None, device: str = "auto", prefix: str | None = None) -> Sentences:
    if not name:
        raise needs_sentence_model()
    return Sentences(name, device, prefix)


def _check_runs_no_code(folder: Path) -> None:
    """Before version 6, sentence-transformers imports any module that a local folder names."""
    types = []
    for path in folder.glob("modules.json"):
        types += [module.get("type") for module in json.loads(path.read_bytes())]
    for path in folder.rglob("*config.json"):  # a router lists its own modules
        config = json.loads(path.read_bytes())
        if isinstance(config, dict) and isinstance(config.get("types"), dict):
            types += config["types"].values()
    for name in types:
        if not str(name).startswith("sentence_transformers."):
            raise ValueError(f"its module {name} is code of its own, which is never run")


def _load(name: str, device: str) -> Any:
    try:
        import transformers
        from sentence_transformers import SentenceTransformer, util
    except ImportError:
        raise InputError(
            "--text needs the extra 'backbones': pip install sentence-transformers."
        ) from None
    transformers.logging.disable_progress_bar()
    logging.getLogger("sentence_transformers").setLevel(logging.ERROR)
    try:
        if Path(name).is_dir():
            _check_runs_no_code(Path(name))
        if not util.is_sentence_transformer_model(name):
            raise ValueError(
                "it was not found, or does not say how to pool. Give a sentence model's full "
                "name, such as sentence-transformers/all-MiniLM-L6-v2"
            )
        return SentenceTransformer(name, device=str(pick_device(device))).float()
    except (OSError, ValueError, ImportError, RuntimeError, SafetensorError) as error:
        reason = first_line(error)
        raise InputError(f"Cannot load the backbone '{name}': {reason}") from None
