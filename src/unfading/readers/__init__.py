"""From users' bytes to arrays."""
