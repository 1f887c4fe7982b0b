"""One question under every combination of some settings."""
