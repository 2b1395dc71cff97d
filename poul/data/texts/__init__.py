"""A column of texts as a pretrained model's tokens."""
