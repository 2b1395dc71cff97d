"""A release as the directory of a PEFT adapter, or of a Transformers model. Neither library is imported."""
