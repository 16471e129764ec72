"""Roughly how long a run on images will take, from a few timed steps."""

import time

import numpy as np

from unfading.runtime.isolation import isolated
from unfading.streams.stream import Stream
from unfading.study.jobs import Job


def estimate_seconds(jobs: list[Job]) -> float | None:
    """For all jobs, one after the other. None where runs are not on images."""
    stream = jobs[0].stream.build(jobs[0].header.seed)
    if len(stream.x.shape) == 2:
        return None
    from unfading.learners.gradient.learner import FORWARD_SHARE, GradientLearner

    trains = {m: isinstance(m.build(), GradientLearner) for m in {job.method for job in jobs}}
    trained = [job for job in jobs if job.stream is jobs[0].stream and trains[job.method]]
    if not trained:
        return None
    tested = FORWARD_SHARE * sum(task["test_rows_so_far"] for task in stream.describe()["tasks"])
    return float(sum(sum(job.work) + tested for job in trained)) * _seconds_an_image(
        trained[0], stream
    )


def _seconds_an_image(job: Job, stream: Stream) -> float:
    import torch

    from unfading.networks.feeds import make_feed
    from unfading.networks.model import Model

    with isolated(job.options.threads):
        learner = job.method.build()
        learner.bind(stream.spec(job.options.device), 0)
        model = Model(learner.settings, learner.spec, 0).train()
        size = learner.settings.batch_size if model.device.type != "cpu" else 32
        if model.device.type == "cpu" and (stream.x.shape[1] > 64 or learner.takes_raw_inputs()):
            size = 4
        feed = make_feed(stream.x[stream[0].train[:size]], learner.settings, model.device)
        times = []
        for _ in range(4):
            started = time.perf_counter()
            model.features(next(feed.in_order(size))).square().sum().backward()
            if model.device.type != "cpu":
                torch.accelerator.synchronize()
            times.append(time.perf_counter() - started)
    return float(np.median(times[1:])) / len(feed.x)
