"""The run's files: evidence, the private index, the suppression list and keys."""
