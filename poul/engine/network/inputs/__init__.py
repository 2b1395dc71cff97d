"""From a record's bytes to what a network sees: fitted scales, and the vocabulary of categories."""
