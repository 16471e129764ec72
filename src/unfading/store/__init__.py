"""Results, checkpoints and models on disk."""
