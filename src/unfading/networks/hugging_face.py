"""A pretrained Hugging Face encoder of text or images, with its tokenizer or image processor."""

import inspect
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from unfading.data.inputs import Inputs, TableRows
from unfading.errors import InputError, first_line, some_of
from unfading.features.backbone import pictures_in, probe_pictures
from unfading.features.pretrained import Pretrained, import_transformers
from unfading.features.text_embeddings import PROBES
from unfading.networks.recipes import Recipe
from unfading.settings.presets import HUGGING_FACE
from unfading.usercode.fingerprints import folder_listing

PADDING = -1  # in place of a token, so that one tensor holds a batch's ids and its mask
USUAL_TOKENS = 512  # for a model that names no limit


@dataclass(frozen=True, eq=False)
class TextEncoder:
    """A text's features are the mean of its tokens' last hidden states."""

    model: nn.Module
    tokenizer: Any
    most_tokens: int

    def token_ids(self, x: TableRows, max_tokens: int | None) -> list[Tensor]:
        most = self.most_tokens if max_tokens is None else max_tokens
        encoded = self.tokenizer(self._texts(x), truncation=True, max_length=most)["input_ids"]
        # Some tokenizers add no special tokens, and a network cannot take an empty row.
        return [torch.tensor(ids if ids else [self._filler]) for ids in encoded]

    def cut_texts(self, x: TableRows, max_tokens: int | None) -> int:
        """How many of the texts have more tokens than the network is given."""
        most = self.most_tokens if max_tokens is None else max_tokens
        long = [text for text in self._texts(x) if len(text.encode()) > most - 4]
        encoded = self.tokenizer(long, verbose=False)["input_ids"] if long else []
        return sum(len(ids) > most for ids in encoded)

    def features(self, model: nn.Module, ids: Tensor) -> Tensor:
        mask = ids != PADDING
        output = model(input_ids=ids.where(mask, self._filler), attention_mask=mask.long())
        hidden: Tensor = output.last_hidden_state.float()
        return (hidden * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)

    def probe_inputs(self) -> Tensor:
        encoded = self.tokenizer(list(PROBES), truncation=True, max_length=self.most_tokens)
        return padded_batch([torch.tensor(ids) for ids in encoded["input_ids"]])

    @property
    def _filler(self) -> int:
        return int(0 if self.tokenizer.pad_token_id is None else self.tokenizer.pad_token_id)

    def _texts(self, x: TableRows) -> list[str]:
        """Several columns become one text, with the model's separator between them."""
        between = f" {self.tokenizer.sep_token} " if self.tokenizer.sep_token else "\n"
        return [between.join(row) for row in x.frame.fill_null("").iter_rows()]


@dataclass(frozen=True, eq=False)
class ImageEncoder:
    """Images are pooled as they are for a frozen backbone."""

    backbone: Pretrained

    @property
    def model(self) -> nn.Module:
        model: nn.Module = self.backbone.model
        return model

    def pixels(self, images: Inputs) -> Tensor:
        prepared = self.backbone.processor(list(pictures_in(images)), return_tensors="pt")
        pixels: Tensor = prepared["pixel_values"]
        return pixels

    def features(self, model: nn.Module, pixels: Tensor) -> Tensor:
        pooled: Tensor = self.backbone.pool(model(pixel_values=pixels))
        return pooled

    def probe_inputs(self) -> Tensor:
        return self.pixels(probe_pictures())


def padded_batch(rows: list[Tensor]) -> Tensor:
    return nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=PADDING)


def text_encoder(recipe: Recipe) -> TextEncoder:
    name = recipe.network.removeprefix(HUGGING_FACE)
    return _load_text_encoder(name, folder_listing(name))


def image_encoder(recipe: Recipe) -> ImageEncoder:
    name = recipe.network.removeprefix(HUGGING_FACE)
    return _load_image_encoder(name, folder_listing(name))


# Both are loaded once, and never trained: each network gets a copy. `listing` renews the cache
# when a local folder changes.
@lru_cache(maxsize=1)
def _load_image_encoder(name: str, listing: bytes) -> ImageEncoder:
    with torch.random.fork_rng(devices=[]):
        return ImageEncoder(Pretrained(name, None, "cpu", "float32"))


@lru_cache(maxsize=1)
def _load_text_encoder(name: str, listing: bytes) -> TextEncoder:
    transformers = import_transformers(name)
    try:
        with torch.random.fork_rng(devices=[]):  # missing weights are drawn at random
            model, loading = transformers.AutoModel.from_pretrained(
                name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
            )
        if "input_ids" not in inspect.signature(model.forward).parameters:
            raise ValueError("it is no model of text")
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise ValueError("it has no tokenizer files")
    except (OSError, ValueError, TypeError, ImportError, RuntimeError, SafetensorError) as error:
        reason = first_line(error)
        raise InputError(f"Cannot load the network '{name}': {reason}") from None
    unused = ("pooler.", "decoder.", "vision_model.")
    if missing := sorted(key for key in loading["missing_keys"] if not key.startswith(unused)):
        raise InputError(f"The network '{name}' lacks the weights {some_of(missing, 3)}.")
    if model.config.is_encoder_decoder:
        model = model.get_encoder()
    model = getattr(model, "text_model", model)  # CLIP and its like have an image tower too
    model.config.use_cache = False
    limits = [tokenizer.model_max_length, getattr(model.config, "max_position_embeddings", None)]
    most = min((each for each in limits if each and 0 < each < 10**6), default=USUAL_TOKENS)
    return TextEncoder(model.eval(), tokenizer, most)
