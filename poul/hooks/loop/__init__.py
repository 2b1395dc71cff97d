"""A training loop that is not poul's own, held to the sealed plan step by step."""
