"""A pretrained Hugging Face encoder of text or images, with its tokenizer or image processor."""

import inspect
from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import cycle, islice
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from unfading.data.inputs import Inputs, TableRows
from unfading.errors import InputError, first_line, some_of
from unfading.features.backbone import pictures_in, probe_pictures
from unfading.features.pooling import Pooling
from unfading.features.pretrained import Pretrained, import_transformers, with_named_outputs
from unfading.features.text_embeddings import PROBES
from unfading.networks.recipes import Recipe
from unfading.networks.rehearsal import FAILURES, refusing
from unfading.settings.presets import HUGGING_FACE
from unfading.usercode.fingerprints import folder_listing

PADDING = -1  # in place of a token, so that one tensor holds a batch's ids and its mask
USUAL_TOKENS = 512  # for a model that names no limit
SHORT_TEXT = 16  # tokens


@dataclass(eq=False)
class TextEncoder:
    """A text's features are the mean of its tokens' last hidden states."""

    name: str
    model: nn.Module
    tokenizer: Any
    named_limit: int  # of tokens, by its files. RoBERTa's name two more than it can take.
    most_tokens: int  # the same, until a trial shows less
    longest_tried: int = 0
    fewest_tokens: int = 1
    takes_padding: bool = True  # FNet, for one, has no mask

    def token_ids(self, x: TableRows, max_tokens: int | None) -> list[Tensor]:
        encoded = self._encoded(self._texts(x), max_tokens)
        highest = max((max(ids) for ids in encoded if ids), default=0)
        if highest >= self._known_tokens:
            token = self.tokenizer.convert_ids_to_tokens(highest)
            raise InputError(f"A text has the token {token}, for which {self.name} has no weights.")
        # Some tokenizers add no special tokens, and a network cannot take an empty row.
        return [
            torch.tensor(ids + [self._filler] * (self.fewest_tokens - len(ids))) for ids in encoded
        ]

    def limit(self, max_tokens: int | None) -> int:
        return min(self.most_tokens, max_tokens or self.most_tokens)

    def cut_texts(self, x: TableRows, max_tokens: int | None) -> int:
        """How many of the texts have more tokens than the network is given."""
        surely_fits = min(self.longest_tried, self.limit(max_tokens))
        long = [text for text in self._texts(x) if len(text.encode()) > surely_fits - 4]
        encoded = self.tokenizer(long, verbose=False)["input_ids"] if long else []
        self._try_length(min(max(map(len, encoded), default=0), self.limit(max_tokens)))
        return sum(len(ids) > self.limit(max_tokens) for ids in encoded)

    def features(self, model: nn.Module, ids: Tensor) -> Tensor:
        if self.takes_padding:
            return self._mean_of_tokens(model, ids)
        rows = (row[row != PADDING][None] for row in ids)
        return torch.cat([self._mean_of_tokens(model, row) for row in rows])

    def probe_inputs(self) -> Tensor:
        encoded = self._encoded(list(PROBES), None)
        return padded_batch([torch.tensor(ids) for ids in encoded])

    def as_in_earlier_releases(self) -> "TextEncoder":
        return replace(self, takes_padding=True)

    @torch.no_grad()
    def try_out(self) -> None:
        """Finds the shortest text that the model takes, and whether padding changes a text."""
        lengths = range(1, min(SHORT_TEXT, self.most_tokens) + 1)
        self.fewest_tokens = next((n for n in lengths if self._runs_on(n)), lengths[-1])
        self.longest_tried = self.fewest_tokens
        self._try_length(lengths[-1])
        text = self._some_ids(max(self.longest_tried // 2, self.fewest_tokens))
        batch = padded_batch([text, self._some_ids(self.longest_tried)])
        with refusing(f"The network '{self.name}' cannot take texts"):
            alone, padded = (self.features(self.model, ids)[0] for ids in (text[None], batch))
        self.takes_padding = bool((padded - alone).norm() <= 1e-4 * alone.norm())

    def _encoded(self, texts: list[str], max_tokens: int | None) -> list[list[int]]:
        most = self.limit(max_tokens)
        encoded = self.tokenizer(texts, truncation=True, max_length=most)["input_ids"]
        self._try_length(max(map(len, encoded), default=0))
        return list(encoded) if self.limit(max_tokens) == most else self._encoded(texts, max_tokens)

    def _try_length(self, tokens: int) -> None:
        """Only once a text is so long: a trial at a large model's limit would take minutes."""
        if tokens <= self.longest_tried:
            return
        if not self._runs_on(tokens):
            shorter = range(self.longest_tried + 1, tokens)
            fitting = bisect_left(shorter, True, key=lambda length: not self._runs_on(length))
            self.most_tokens = tokens = self.longest_tried + fitting
        self.longest_tried = tokens

    @torch.no_grad()
    def _runs_on(self, tokens: int) -> bool:
        try:
            with torch.random.fork_rng(devices=[]):
                self._mean_of_tokens(self.model, self._some_ids(tokens)[None])
        except FAILURES as error:
            if "allocate" in str(error):  # a limit of this machine must not decide a result
                raise InputError(
                    f"A text of {tokens:,} tokens needs too much memory. Set max_tokens."
                ) from error
            return False
        return True

    def _some_ids(self, count: int) -> Tensor:
        """Of ordinary tokens, since RoBERTa gives its padding token no position."""
        special = set(self.tokenizer.all_special_ids)
        special.add(getattr(self.model.config, "pad_token_id", None))
        ordinary = (number for number in range(self._known_tokens) if number not in special)
        return torch.tensor(list(islice(cycle(ordinary), count)))

    def _mean_of_tokens(self, model: nn.Module, ids: Tensor) -> Tensor:
        mask = ids != PADDING
        output = model(input_ids=ids.where(mask, self._filler), attention_mask=mask.long())
        hidden: Tensor = output.last_hidden_state.float()
        return (hidden * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)

    @cached_property
    def _known_tokens(self) -> int:
        return int(getattr(self.model.config, "vocab_size", None) or len(self.tokenizer))

    @cached_property
    def _filler(self) -> int:
        """A padding token may have been added to the tokenizer alone."""
        padding = self.tokenizer.pad_token_id
        return int(padding if padding is not None and padding < self._known_tokens else 0)

    def _texts(self, x: TableRows) -> list[str]:
        """Several columns become one text, with the model's separator between them."""
        between = f" {self.tokenizer.sep_token} " if self.tokenizer.sep_token else "\n"
        return [between.join(row) for row in x.frame.fill_null("").iter_rows()]


@dataclass(frozen=True, eq=False)
class ImageEncoder:
    """Images are pooled as they are for a frozen backbone."""

    backbone: Pretrained
    pool: Pooling

    @property
    def model(self) -> nn.Module:
        model: nn.Module = self.backbone.model
        return model

    def pixels(self, images: Inputs) -> Tensor:
        prepared = self.backbone.processor(list(pictures_in(images)), return_tensors="pt")
        pixels: Tensor = prepared["pixel_values"]
        return pixels

    def features(self, model: nn.Module, pixels: Tensor) -> Tensor:
        pooled: Tensor = self.pool(model, model(pixel_values=pixels))
        return pooled

    def probe_inputs(self) -> Tensor:
        return self.pixels(probe_pictures())

    def as_in_earlier_releases(self) -> "ImageEncoder":
        return replace(self, pool=self.backbone.pooling_of_version(3))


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
        backbone = Pretrained(name, None, "cpu", "float32")
    return ImageEncoder(backbone, backbone.pool)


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
    # A T5 that was saved without its decoder says that it has none, and is loaded with one.
    if "decoder_input_ids" in inspect.signature(model.forward).parameters:
        model = model.get_encoder()
    model = getattr(model, "text_model", model)  # CLIP and its like have an image tower too
    model.config.use_cache = False
    limits = [tokenizer.model_max_length, getattr(model.config, "max_position_embeddings", None)]
    most = min((each for each in limits if each and 0 < each < 10**6), default=USUAL_TOKENS)
    encoder = TextEncoder(name, with_named_outputs(model).eval(), tokenizer, most, most)
    encoder.try_out()
    return encoder
