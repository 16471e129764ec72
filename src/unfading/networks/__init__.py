"""A Model with its body, head and recipe, and the feeds of its inputs."""
