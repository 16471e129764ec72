"""`unmix` and `lineage` on CLINC150's sentences: 10 domains, and then 30 intents a task.

Its arguments are the training and the test table, with the columns text, intent and domain.
"""

import sys

import numpy as np
import polars as pl
import torch
from transformers import AutoModel, AutoTokenizer

from unfading import evaluate, learners, streams

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModel.from_pretrained(MODEL)


@torch.no_grad()
def embedded(texts: list[str]) -> np.ndarray:
    """The mean of the tokens, at unit length, as the model's card has it."""
    tokens = tokenizer(texts, padding=True, return_tensors="pt")
    summed = (model(**tokens).last_hidden_state * tokens.attention_mask[..., None]).sum(dim=1)
    return torch.nn.functional.normalize(summed).numpy()


tables = [pl.read_csv(path) for path in sys.argv[1:3]]
train, test = (
    (
        np.vstack([embedded(part["text"].to_list()) for part in table.iter_slices(64)]),
        table["intent"].to_list(),
    )
    for table in tables
)
rule = {"first_classes": 10, "classes_per_task": 30}
rule["hierarchy"] = dict(tables[0].select("intent", "domain").rows())
for method in ("unmix", "lineage"):
    each = (streams.from_arrays(*train, test=test, seed=seed, **rule) for seed in range(5))
    runs = [evaluate(learners.make(method), stream) for stream in each]
    last = [run.curve[-1] for run in runs]
    links = [run.diagnostics["hierarchy"]["found_links"] for run in runs]
    print(f"{method}: final pw-JS {np.mean(last):.3f} ± {np.std(last, ddof=1):.3f}, links {links}")
