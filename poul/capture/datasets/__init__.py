"""A torch data set as records."""
