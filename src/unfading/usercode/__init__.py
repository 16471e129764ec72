"""Loading users' code, and naming it by its content."""
