"""A released model: loading it, and predicting."""
