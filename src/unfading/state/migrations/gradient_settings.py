"""The settings that recipes and gradient methods have gained."""

from unfading.state.migrations.stored import Stored

LATER_SETTINGS: dict[str, Stored] = {
    "Recipe": {
        "loss": "bce",
        "pretrained": False,
        "init": "zero_bias",
        "outputs": "seen",
        "clip_value": None,
        "clip_norm": None,
        "shift": 0,
        "draws": "keyed",
        "stop_lr": None,
        "lr_warmup": 0.0,
        "train": "all",
        "pretrained_lr": None,
        "pretrained_dropout": True,
        "lora_rank": 8,
        "max_tokens": None,
        "milestones": None,
        "lr_cut": 0.1,
        "first_task_epochs": None,
        "first_task_lr": None,
        "first_task_milestones": None,
        "first_task_weight_decay": None,
        "brightness": 0.0,
    },
    "PenaltySettings": {"online": False, "decay": 1.0},
    "DrawSettings": {"reservoir": False, "replay_batch": None},
    "AGEM.Settings": {"replay_batch": None},
    "LwF.Settings": {"temperature": 1.0, "warm_up": False},
    "MAS.Settings": {"gradients": "row"},
    "Replay.Settings": {"balance": False, "herding": False},
    "SI.Settings": {"path": "whole"},
}
