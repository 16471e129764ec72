"""Inputs, hierarchies, label sets and text, as every layer holds them."""
