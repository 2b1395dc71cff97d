"""Commands for the engineer who trains the model."""
