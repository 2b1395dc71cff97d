"""The demo, the spoofs and the studies."""
