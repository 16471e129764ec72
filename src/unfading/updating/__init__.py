"""A user's model, kept up to date."""
