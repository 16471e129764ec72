"""Scores, matrix summaries and paired statistics."""

from unfading.metrics.paired import holm, paired_difference
from unfading.metrics.score_matrix import summarize
from unfading.metrics.scores import exact_match, js, precision, pw_js, r2, recall

__all__ = [
    "exact_match", "holm", "js", "paired_difference", "precision", "pw_js", "r2", "recall",
    "summarize",
]  # fmt: skip
