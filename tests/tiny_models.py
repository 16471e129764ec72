"""Hugging Face models with a few hundred random weights, saved into the current folder."""

import json
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

WORDS = ["[PAD]", "[UNK]", "[SEP]", "red", "green", "blue", "grey", "a", "very", "car"]
SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
BERT = SMALL | {"max_position_embeddings": 12}
ROBERTA = SMALL | {"max_position_embeddings": 14}
GPT = {"n_embd": 8, "n_layer": 1, "n_head": 2, "n_positions": 12}
T5 = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
LLAMA = BERT | {"num_key_value_heads": 1, "head_dim": 4}
BART = {"d_model": 8, "max_position_embeddings": 12} | {
    f"{side}_{size}": 2
    for side in ("encoder", "decoder")
    for size in ("layers", "attention_heads", "ffn_dim")
}
TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
VISION = SMALL | {"image_size": 16, "patch_size": 4}
TOWERS = {"vision_config": VISION, "text_config": BERT | TOKENS | {"vocab_size": len(WORDS)}}
STAGE = {"embedding_size": 8, "hidden_sizes": [8], "depths": [1]}
SWIN = {"image_size": 16, "embed_dim": 8, "depths": [1], "num_heads": [2], "window_size": 2}
TEXT_CONFIGS = {
    "BertModel": BERT,
    "GPT2Model": GPT,
    "T5Model": T5,
    "T5EncoderModel": T5,
    "RobertaModel": ROBERTA,
    "XLMRobertaModel": ROBERTA,
    "MPNetModel": ROBERTA,
    "DistilBertModel": {"dim": 8, "n_layers": 1, "n_heads": 2, "hidden_dim": 8},
    "AlbertModel": BERT | {"embedding_size": 4},
    "ElectraModel": BERT | {"embedding_size": 4},
    "DebertaV2Model": BERT | {"relative_attention": True},
    "ModernBertModel": BERT | TOKENS | {"cls_token_id": 1, "sep_token_id": 2},
    "SqueezeBertModel": BERT | {"embedding_size": 8},
    "ConvBertModel": BERT | {"embedding_size": 8},
    "FNetModel": {"hidden_size": 8, "num_hidden_layers": 1, "intermediate_size": 8},
    "FunnelModel": {"d_model": 8, "n_head": 2, "d_head": 4, "d_inner": 8, "block_sizes": [1] * 3},
    "LongformerModel": ROBERTA | {"attention_window": 4},
    "XLNetModel": {"d_model": 8, "n_layer": 1, "n_head": 2, "d_inner": 8},
    "BartModel": BART,
    "OPTModel": BERT | {"ffn_dim": 8, "word_embed_proj_dim": 8},
    "BloomModel": {"hidden_size": 8, "n_layer": 1, "n_head": 2},
    "GPTNeoXModel": BERT | {"hidden_size": 16},
    "LlamaModel": LLAMA,
    "Qwen3Model": LLAMA,
    "MambaModel": {"hidden_size": 8, "num_hidden_layers": 1, "state_size": 2},
    "CLIPModel": TOWERS,
}
IMAGE_CONFIGS = {
    "ViTModel": VISION,
    "ResNetModel": STAGE | {"layer_type": "basic"},
    "DeiTModel": VISION,
    "BeitModel": VISION | {"use_relative_position_bias": True},
    "Data2VecVisionModel": VISION,
    "Dinov2Model": VISION,
    "Dinov2WithRegistersModel": VISION,
    "ViTMAEModel": VISION,
    "CLIPModel": TOWERS,
    "SiglipModel": TOWERS,
    "SwinModel": SWIN,
    "Swinv2Model": SWIN,
    "CvtModel": {"embed_dim": [8] * 3, "depth": [1, 2, 3], "num_heads": [1] * 3},
    "ConvNextModel": {"hidden_sizes": [8], "depths": [1], "num_stages": 1},
    "RegNetModel": STAGE | {"groups_width": 4},
    "BitModel": STAGE | {"hidden_sizes": [32], "num_groups": 2, "global_padding": "same"},
    "MobileNetV1Model": {"depth_multiplier": 0.01, "min_depth": 2},
    "MobileNetV2Model": {"depth_multiplier": 0.01, "finegrained_output": False},
    "PoolFormerModel": {"hidden_sizes": [8] * 4, "depths": [1] * 4},
    "SegformerModel": {
        "hidden_sizes": [8],
        "depths": [1],
        "num_encoder_blocks": 1,
        "sr_ratios": [1],
    },
}


def save_text_model(folder="tiny", kind="BertModel", seed=0, **config):
    torch.manual_seed(seed)
    model, config = getattr(transformers, kind), TEXT_CONFIGS[kind] | config
    model(model.config_class(**{"vocab_size": len(WORDS)} | config)).save_pretrained(folder)
    save_tokenizer(folder)
    return f"hf:{folder}"


def save_tokenizer(folder, pad_token="[PAD]"):
    words = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "[UNK]"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    special = {"pad_token": pad_token, "unk_token": "[UNK]"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, **special).save_pretrained(folder)


def save_image_model(folder="tiny", kind="ViTModel", **config):
    torch.manual_seed(0)
    model = getattr(transformers, kind)
    model(model.config_class(**IMAGE_CONFIGS[kind] | config)).save_pretrained(folder)
    processor = {"image_processor_type": "ViTImageProcessor", "size": {"height": 16, "width": 16}}
    Path(folder, "preprocessor_config.json").write_text(json.dumps(processor))
    return f"hf:{folder}"
