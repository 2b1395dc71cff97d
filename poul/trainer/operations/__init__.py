"""What can be done to a run: a file for each verb."""
