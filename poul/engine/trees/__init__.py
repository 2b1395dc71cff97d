"""Boosted trees, `trees/1`: the reference path, which mirrors docs/spec/trees.md. It needs no torch."""
