"""The trainer's files, once they have opened the log's commitments."""
