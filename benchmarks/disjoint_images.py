"""`unmix` on IIRC-CIFAR when a parent and its child share no image.

In IIRC a quarter of a subclass's images were its parent's first. Here the subclass goes without
them. The argument, if any, is the path of CIFAR-100.
"""

import sys
from dataclasses import replace

import numpy as np

from unfading import evaluate, learners, streams

for order in range(3):
    stream = streams.load("iirc-cifar", order, data=[*sys.argv, None][1], backbone="patches")
    tasks, taught = [], np.zeros(len(stream.y), dtype=bool)
    for task in stream:
        tasks.append(replace(task, train=task.train[~taught[task.train]]))
        taught[task.train] = True
    result = evaluate(learners.Unmix(), replace(stream, tasks=tuple(tasks)))
    scores, links = result.metrics, result.diagnostics["hierarchy"]
    print(
        f"order {order}: final pw-JS {scores['final_pw_js']:.3f}, mean {scores['mean_pw_js']:.3f}, "
        f"{links['found_links']} of {links['true_links']} links, {len(links['wrong'])} wrong",
        flush=True,
    )
