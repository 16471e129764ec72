"""Saved state: packing, fingerprints and migrations."""
