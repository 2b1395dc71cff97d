"""Experiments on what a proof of retraining is worth. docs/studies/ reports them."""
