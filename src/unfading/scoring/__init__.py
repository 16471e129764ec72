"""Predictions in files: writing ours, and scoring anyone's."""
