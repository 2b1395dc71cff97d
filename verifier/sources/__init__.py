"""Where the trainer's files come from: a directory or an exported ZIP."""
