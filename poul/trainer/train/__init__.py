"""Training the stages that a run owes, here or on workers."""
