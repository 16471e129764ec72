"""Roughly how long a run on images will take, from a few timed steps."""

import time

import numpy as np

from unfading.runtime.isolation import isolated
from unfading.streams.stream import Stream
from unfading.study.jobs import Job

# A forward pass alone costs about this share of a training step.
FORWARD_SHARE = 0.3


def images_to_process(job: Job, stream: Stream) -> float:
    """In units of one image trained. 0 for a method that trains no network."""
    settings = job.header.method_settings
    if "batch_size" not in settings:
        return 0
    tasks = stream.describe()["tasks"]
    rows = np.array([task["train_rows"] for task in tasks], dtype=float)
    checked = np.array([len(task.validation) for task in stream], dtype=float)
    before = np.array([0, *stream.outputs[:-1]])
    factor = np.array([settings["first_task_factor"]] + [1] * (len(rows) - 1))
    if settings.get("at_once"):
        rows, checked, factor = rows.sum(keepdims=True), checked.sum(keepdims=True), factor[:1]
    elif job.header.upper_bound:
        rows, checked = rows.cumsum(), checked.cumsum()
    elif settings.get("keep") or settings.get("total"):
        stored = settings.get("total") or settings["keep"] * before
        rows = rows + np.minimum(stored, rows.cumsum() - rows)
    if settings["schedule"] == "plateau" or settings["keep_epoch"] == "best":
        rows = rows + FORWARD_SHARE * checked
    each = (
        rows * settings["epochs"]
        if settings["epochs"]
        else settings["steps"] * settings["batch_size"]
    )
    teacher = 1 + FORWARD_SHARE * getattr(job.method.build(), "distils", False)
    tested = sum(task["test_rows_so_far"] for task in tasks)
    return float(teacher * np.sum(each * factor) + FORWARD_SHARE * tested)


def estimate_seconds(jobs: list[Job]) -> float | None:
    """For all jobs, one after the other. None where runs are not on images."""
    stream = jobs[0].stream.build(jobs[0].header.seed)
    trained = [
        job for job in jobs if job.stream is jobs[0].stream and "lr" in job.header.method_settings
    ]
    if len(stream.x.shape) == 2 or not trained:
        return None
    by_method = {job.method: job for job in trained}
    images = {method: images_to_process(job, stream) for method, job in by_method.items()}
    return sum(images[job.method] for job in trained) * _seconds_an_image(trained[0], stream)


def _seconds_an_image(job: Job, stream: Stream) -> float:
    import torch

    from unfading.training.feeds import make_feed
    from unfading.training.model import Model

    with isolated(job.options.threads):
        learner = job.method.build()
        learner.bind(stream.spec(job.options.device), 0)
        model = Model(learner.settings, learner.spec, 0).train()
        size = learner.settings.batch_size if model.device.type != "cpu" else 32
        size = 4 if model.device.type == "cpu" and stream.x.shape[1] > 64 else size
        feed = make_feed(stream.x[stream[0].train[:size]], learner.settings, model.device)
        times = []
        for _ in range(4):
            started = time.perf_counter()
            model.features(next(feed.in_order(size))).square().sum().backward()
            if model.device.type != "cpu":
                torch.accelerator.synchronize()
            times.append(time.perf_counter() - started)
    return float(np.median(times[1:])) / len(feed.x)
