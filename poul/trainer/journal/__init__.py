"""Appending to the log, and bringing the run's files up to date with it after any crash."""
