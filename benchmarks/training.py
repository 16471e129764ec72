"""The fused trainer and ridge against a plain PyTorch loop, on one core."""

import time
from functools import partial

import numpy as np
from scipy.linalg.blas import sgemm

from common import in_turns, seconds, show
from plain_loop import plain_loop
from unfading import evaluate, learners, streams
from unfading.runtime.isolation import isolated

STREAM = streams.load("ten-part")
# Forward, weight gradients, and the errors passed back through all but the first layer.
OPERATIONS = 3000 * 128 * 2 * (2 * 6 * 64 + 3 * 64 * 64 + 3 * 64)


def training_seconds(method: str) -> float:
    return evaluate(learners.make(method), STREAM, device="cpu").cost["train_seconds"]


def product_rate() -> float:
    square = np.ones((1024, 1024), np.float32, order="F")
    with isolated():
        return 2 * 1024**3 / min(seconds(lambda: sgemm(1, square, square)) for _ in range(5))


def late_over_early_tasks() -> float:
    stream, learner = (
        streams.load("ten-part", tasks=1000, train_rows=32, test_rows=2),
        learners.Replay(steps=30),
    )
    with isolated():
        learner.start(stream.spec("cpu"), 0)
        times = []
        for lesson in map(stream.lesson, range(1000)):
            started = time.perf_counter()
            learner.learn(lesson)
            times.append(time.perf_counter() - started)
    return sum(times[-100:]) / sum(times[:100])


for method in ("naive", "ewc:fisher=batch", "si", "replay"):
    loop = partial(plain_loop, STREAM, method.partition(":")[0])
    ours, plain = in_turns(3, partial(training_seconds, method), loop)
    show(f"{method}: plain loop ({plain:.2f} s) / fused ({ours:.3f} s)", plain / ours, least=10)

ours, peak = in_turns(9, partial(training_seconds, "naive"), product_rate)
show(
    f"fused rate / float32 matrix-product rate ({peak / 1e9:.0f} GFLOP/s)",
    OPERATIONS / ours / peak,
    least=0.7,
)

ridge, plain = in_turns(
    3, lambda: seconds(lambda: evaluate(learners.Ridge(), STREAM)), partial(plain_loop, STREAM)
)
show(f"a whole ridge run ({ridge:.2f} s) / plain loop ({plain:.2f} s)", ridge / plain, most=0.5)
show("replay: the last 100 of 1,000 tasks / the first 100", late_over_early_tasks(), most=2)
