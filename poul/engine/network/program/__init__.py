"""A network's training step as data, and the checks that it must pass. Nothing here imports torch."""
