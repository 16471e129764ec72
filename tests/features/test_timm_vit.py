"""timm's plain ViTs, against the ViT paper's equations on weights under timm's names."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch.nn import functional

import unfading
from helpers import write_images
from unfading import InputError
from unfading.features.pretrained import Pretrained
from unfading.features.registry import load_backbone

WIDTH, HEADS, BLOCKS = 12, 3, 2
# The first features of the probe pictures, from timm 1.0.32 on the real weights.
TIMMS_OWN = [[-0.6311, 0.7929, 0.6389], [-0.1522, 0.9622, 1.4533]]
PIXELS = np.random.default_rng(0).integers(0, 256, (3, 16, 16, 3), dtype=np.uint8)


def saved(architecture="vit_tiny_patch8_16", more=None, **config):
    layers = {"patch_embed.proj": (WIDTH, 3, 8, 8), "norm": (WIDTH,), "head": (5, WIDTH)}
    of_block = {"norm1": (WIDTH,), "attn.qkv": (3 * WIDTH, WIDTH), "attn.proj": (WIDTH, WIDTH)}
    of_block |= {"norm2": (WIDTH,), "mlp.fc1": (20, WIDTH), "mlp.fc2": (WIDTH, 20)}
    layers |= {f"blocks.{i}.{k}": shape for i in range(BLOCKS) for k, shape in of_block.items()}
    shapes = {"cls_token": (1, 1, WIDTH), "pos_embed": (1, 5, WIDTH)} | (more or {})
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    torch.manual_seed(0)
    weights = {name: 0.5 * torch.randn(shape) for name, shape in shapes.items()}
    Path("vit").mkdir(exist_ok=True)
    save_file(weights, "vit/model.safetensors")
    asked = {"input_size": [3, 16, 16], "crop_pct": 1.0, "mean": [0.4] * 3, "std": [0.2] * 3}
    config |= {"architecture": architecture, "pretrained_cfg": asked}
    Path("vit/config.json").write_text(json.dumps(config))
    return weights


def tokens(weights, pixels):
    def of(layer):
        return weights[f"{layer}.weight"], weights[f"{layer}.bias"]

    def norm(x, layer):
        return functional.layer_norm(x, [WIDTH], *of(layer), eps=1e-6)

    x = functional.conv2d(pixels, *of("patch_embed.proj"), stride=8).flatten(2).mT
    x = torch.cat([weights["cls_token"].expand(len(x), 1, WIDTH), x], 1) + weights["pos_embed"]
    for block in (f"blocks.{i}" for i in range(BLOCKS)):
        qkv = functional.linear(norm(x, f"{block}.norm1"), *of(f"{block}.attn.qkv"))
        query, key, value = qkv.reshape(len(x), 5, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        mixed = (query @ key.mT / (WIDTH / HEADS) ** 0.5).softmax(-1) @ value
        x = x + functional.linear(mixed.transpose(1, 2).flatten(2), *of(f"{block}.attn.proj"))
        hidden = functional.linear(norm(x, f"{block}.norm2"), *of(f"{block}.mlp.fc1"))
        x = x + functional.linear(functional.gelu(hidden), *of(f"{block}.mlp.fc2"))
    return norm(x, "norm")


def test_the_features_are_those_of_the_equations():
    weights, pixels = saved(), torch.tensor(PIXELS).permute(0, 3, 1, 2) / 255
    own = tokens(weights, (pixels - 0.4) / 0.2)
    expected = torch.cat([own[:, 0], own[:, 1:].mean(dim=1)], dim=1)
    usual = Pretrained("vit", None, "cpu", "float32")
    np.testing.assert_allclose(usual.features(PIXELS), expected, atol=1e-4)
    bare = load_backbone("./vit:pooling=class,normalize=false", None, "cpu", "float32")
    np.testing.assert_allclose(bare.features(PIXELS), tokens(weights, pixels)[:, 0], atol=1e-4)
    assert Pretrained("vit", 24, "cpu", "float32").compute(PIXELS).shape == (3, 2 * WIDTH)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"architecture": "resnet18"}, "this is a resnet18"),
        ({"architecture": "vit_base_patch16_clip_224"}, "only the plain ViTs"),
        ({"more": {"blocks.0.ls1.gamma": (WIDTH,)}}, "ls1.gamma"),
        ({"model_args": {"num_heads": 2}}, "num_heads"),
    ],
)
def test_what_transformers_would_compute_otherwise_is_refused(changes, words):
    saved(**changes)
    with pytest.raises(InputError, match=words):
        Pretrained("vit", None, "cpu", "float32")


def test_a_model_remembers_its_backbones_folder_and_settings(monkeypatch):
    saved()
    write_images(Path("photos"), {"red": (200, 0, 0), "green": (0, 200, 0)})
    unfading.learn("model", "photos", "ncm", backbone="vit:pooling=class,crop=0.8")
    monkeypatch.chdir("photos")
    load_backbone.cache_clear()
    predicted = unfading.predict("../model", ".")
    assert all(file.startswith(colour) for file, colour in predicted.iter_rows())


@pytest.mark.skipif(
    not os.environ.get("UNFADING_TEST_BACKBONES"), reason="UNFADING_TEST_BACKBONES is not set"
)
def test_the_real_weights_give_timms_own_features():
    name = "timm/vit_base_patch16_224.augreg_in21k:pooling=class,normalize=false,crop=0.875"
    features = load_backbone(name, None, "cpu", "float32").probe()
    np.testing.assert_allclose(features[:, :3], TIMMS_OWN, atol=1e-3)
