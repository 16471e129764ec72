"""Users' tables to typed columns."""
