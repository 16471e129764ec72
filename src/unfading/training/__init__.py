"""Recipes, networks, plans and the two trainers."""
