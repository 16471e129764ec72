"""Roughly how long a run on images or texts will take, from a few timed steps."""

import time

import numpy as np

from unfading.contract import Learner
from unfading.runtime.isolation import isolated
from unfading.streams.stream import Stream
from unfading.study.jobs import Job

# The settings that most change the cost of a row. Methods that share them are timed once.
_COSTLY = ("network", "train", "precision", "max_tokens")


def estimate_seconds(jobs: list[Job]) -> float | None:
    """For the jobs of the first stream, one after the other. None where no large network trains."""
    stream = jobs[0].stream.build(jobs[0].header.seed)
    if len(stream.x.shape) == 2 and not stream.unencoded:
        return None
    from unfading.learners.gradient.learner import FORWARD_SHARE
    from unfading.networks.recipes import Recipe

    tested = FORWARD_SHARE * sum(task["test_rows_so_far"] for task in stream.describe()["tasks"])
    learners = {method: method.build() for method in {job.method for job in jobs}}
    seconds_a_row: dict[str, float] = {}
    total = 0.0
    for job in jobs:
        learner = learners[job.method]
        if job.stream is not jobs[0].stream or not isinstance(learner.settings, Recipe):
            continue
        if stream.unencoded and not learner.takes_raw_inputs():
            continue
        cost = repr([job.header.method_settings.get(setting) for setting in _COSTLY])
        if cost not in seconds_a_row:
            with isolated(job.options.threads):
                seconds_a_row[cost] = _seconds_a_row(learner, stream, job.options.device)
        total += (sum(job.work) + tested) * seconds_a_row[cost]
    return total if seconds_a_row else None


def _seconds_a_row(learner: Learner, stream: Stream, device: str) -> float:
    import torch

    from unfading.networks.feeds import make_feed
    from unfading.networks.model import Model
    from unfading.networks.rehearsal import rehearse

    stream = stream.for_learner(learner)
    learner.bind(stream.spec(device), 0)
    model = Model(learner.settings, learner.spec, 0).train()
    size = learner.settings.batch_size  # for texts it decides how much is padding
    if model.device.type == "cpu" and not learner.spec.is_text:
        size = 4 if stream.x.shape[1] > 64 or learner.takes_raw_inputs() else 32
    rows = np.resize(stream[0].train[:: len(stream[0].train) // size + 1], max(size, 2))
    feed = make_feed(stream.x[rows], learner.settings, model.device)
    times = []
    for _ in range(4):
        started = time.perf_counter()
        rehearse(model, model.features, next(feed.in_order(len(rows))))
        if model.device.type != "cpu":
            torch.accelerator.synchronize()
        times.append(time.perf_counter() - started)
    return float(np.median(times[1:])) / len(rows)
