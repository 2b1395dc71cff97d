"""Where tables are: each source gives a grid of cells, and knows nothing of what they mean."""
