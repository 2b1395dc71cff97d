"""Choosing shards and slices: what each choice would cost."""
