"""Each family of Hugging Face models gives its own features, or a message."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

from tiny_models import IMAGE_CONFIGS, SWIN, TOWERS, VISION
from unfading import InputError
from unfading.features.pretrained import Pretrained
from unfading.features.registry import load_backbone, with_absolute_folder

PIXELS = np.random.default_rng(0).integers(0, 256, (2, 16, 16, 3), dtype=np.uint8)


def saved(kind, **config):
    torch.manual_seed(0)
    kind = getattr(transformers, kind)
    model = kind(kind.config_class(**config)).eval()
    model.save_pretrained("model")
    processor = {"image_processor_type": "ViTImageProcessor", "size": {"height": 16, "width": 16}}
    Path("model/preprocessor_config.json").write_text(json.dumps(processor))
    return model


def loaded(**options):
    return Pretrained("model", None, "cpu", "float32", **options)


def tokens(output, first_patch):
    hidden = output.last_hidden_state
    return torch.cat([hidden[:, 0], hidden[:, first_patch:].mean(dim=1)], dim=1)


def normed_tokens(model, x):
    output = model(x)
    class_token = model.pooler.layernorm(output.last_hidden_state[:, 0])
    return torch.cat([class_token, output.pooler_output], dim=1)


@pytest.mark.parametrize(
    ("kind", "config", "own"),
    [
        ("ViTForImageClassification", VISION, lambda model, x: tokens(model.vit(x), 1)),
        ("DeiTModel", VISION, lambda model, x: tokens(model(x), 2)),
        ("BeitModel", VISION, normed_tokens),
        ("CvtModel", IMAGE_CONFIGS["CvtModel"], lambda model, x: model(x).cls_token_value[:, 0]),
        ("SwinModel", SWIN, lambda model, x: model(x).pooler_output),
        ("CLIPModel", TOWERS, lambda model, x: model.vision_model(x).pooler_output),
        ("SiglipModel", TOWERS, lambda model, x: model.vision_model(x).pooler_output),
    ],
)
def test_a_model_is_pooled_in_its_own_way_and_has_one_identity(kind, config, own):
    model, backbone = saved(kind, **config), loaded()
    x = backbone.processor([Image.fromarray(each) for each in PIXELS], return_tensors="pt")
    expected = own(model, x["pixel_values"]).detach()
    np.testing.assert_allclose(backbone.features(PIXELS), expected, atol=1e-5)
    assert backbone.identity == loaded().identity


def test_a_model_of_format_1_keeps_the_pooling_that_it_learned_on():
    saved("SwinModel", **SWIN)
    assert [loaded(pooling=format).features(PIXELS).shape[1] for format in (3, 1)] == [8, 16]


def test_a_model_of_0_3_0_keeps_beits_features_without_the_last_norm():
    model = saved("BeitModel", **VISION)
    expected = tokens(model(torch.tensor(PIXELS).permute(0, 3, 1, 2) / 127.5 - 1), 1).detach()
    assert not np.allclose(loaded().features(PIXELS), expected, atol=1e-3)
    np.testing.assert_allclose(loaded(pooling=3).features(PIXELS), expected, atol=1e-5)


def with_settings(settings):
    load_backbone.cache_clear()
    return load_backbone(f"model:{settings}", None, "cpu", "float32")


@pytest.mark.parametrize("kind", ["ViTModel", "Dinov2Model", "CLIPModel"])
def test_the_class_token_can_stand_alone(kind):
    saved(kind, **IMAGE_CONFIGS[kind])
    both, alone = loaded().features(PIXELS), with_settings("pooling=class").features(PIXELS)
    np.testing.assert_allclose(alone, both[:, :8], atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "resized", "box"),
    [
        ("crop=0.8,resample=bicubic", (40, 20), (12, 2, 28, 18)),
        ("crop=1,resample=bicubic", (32, 16), (8, 0, 24, 16)),
        ("crop=false,resample=bicubic", (16, 16), (0, 0, 16, 16)),
    ],
)
def test_a_crop_keeps_the_centre_and_pixels_can_stay_as_they_are(settings, resized, box):
    saved("ViTModel", **VISION)
    wide = Image.fromarray(np.hstack(PIXELS))
    expected = np.array(wide.resize(resized, Image.Resampling.BICUBIC).crop(box)) / 255
    for normalize, values in (("false", expected), ("true", 2 * expected - 1)):
        processor = with_settings(f"{settings},normalize={normalize}").processor
        pixels = processor([wide], return_tensors="pt")["pixel_values"][0].permute(1, 2, 0)
        np.testing.assert_allclose(pixels, values, atol=1e-6)


def test_each_setting_has_features_of_its_own_in_the_cache():
    saved("ViTModel", **VISION)
    settings = "pooling=auto", "pooling=class", "normalize=false", "crop=0.8"
    assert len({with_settings(each).features(PIXELS).tobytes() for each in settings}) == 4


def test_bad_settings_are_refused_by_name():
    saved("SwinModel", **SWIN)
    faults = {"pooling=class": "no class token", "crop=2": "crop", "normalise=false": "normalize"}
    for settings, words in faults.items():
        with pytest.raises(InputError, match=words):
            with_settings(settings)


def test_a_folder_is_made_absolute_with_its_settings():
    Path("model").mkdir()
    assert with_absolute_folder("model:crop=0.8") == f"{Path('model').resolve()}:crop=0.8"
    assert with_absolute_folder("timm/vit:crop=0.8") == "timm/vit:crop=0.8"


def test_a_masked_autoencoder_sees_whole_images():
    saved("ViTMAEModel", **VISION)
    np.testing.assert_allclose(loaded().compute(PIXELS), loaded().compute(PIXELS), atol=1e-5)


def test_missing_weights_are_refused():
    saved("ViTModel", **VISION)
    weights = load_file("model/model.safetensors")
    save_file({k: v for k, v in weights.items() if "cls_token" not in k}, "model/model.safetensors")
    with pytest.raises(InputError, match=r"lacks the weights .*cls_token"):
        loaded()
