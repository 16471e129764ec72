"""Image data sets to files or pixels."""
