"""Inputs turned into feature vectors."""
