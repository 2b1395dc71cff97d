"""Proofs from a user's own training code. docs/models.md describes it."""
