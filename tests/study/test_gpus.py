"""Each worker takes a GPU of its own. PyTorch is told that there are two."""

from types import SimpleNamespace

import pytest
import torch

import unfading
from helpers import ROOT, small_values
from unfading.runtime import devices
from unfading.settings.run_options import RunOptions
from unfading.study import cluster
from unfading.study.jobs import JobMaker, MethodChoice, StreamChoice
from unfading.study.runner import default_workers


@pytest.fixture
def two_gpus(monkeypatch):
    gpu = torch.device("cuda")
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda check_available=False: gpu)
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 2)
    monkeypatch.setattr(devices, "_why_unusable", lambda name: None)


def test_fine_tuning_on_text_starts_one_worker_for_each_gpu(request, monkeypatch):
    monkeypatch.setattr("loky.cpu_count", lambda only_physical_cores: 3)
    monkeypatch.setattr("unfading.data.limits._container_limits", list)
    monkeypatch.setattr(
        "psutil.virtual_memory", lambda: SimpleNamespace(available=10**15, total=10**15)
    )
    maker = JobMaker(RunOptions(), None, "cpu")
    texts = unfading.streams.from_table(
        {"said": [f"word {i}" for i in range(40)], "y": ["a", "b"] * 20, "t": [0] * 40},
        target="y",
        task="t",
        text="said",
    )
    network = ROOT / "tests/formats/3/tiny"
    small = maker.make(StreamChoice(small_values()), MethodChoice.of("naive"), 0)
    large = maker.make(StreamChoice(texts), MethodChoice("naive", {"network": f"hf:{network}"}), 0)
    request.getfixturevalue("two_gpus")
    assert (default_workers([small], 1), default_workers([small, large], 1)) == (3, 2)


def test_remote_workers_on_one_machine_take_different_gpus(two_gpus, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(cluster, "_run_here", lambda *given: devices.pick_device("auto").index)
    taken = []
    for process in (-1, -2, -1, -3):
        monkeypatch.setattr(cluster, "os", SimpleNamespace(environ={}, getpid=lambda p=process: p))
        taken.append(cluster.run_far_away(None, {}, ""))
    assert taken == [0, 1, 0, 0] and devices.pick_device("auto").index is None
