"""Settings, presets and run options, and where each value comes from."""
