"""What every layer builds on."""
