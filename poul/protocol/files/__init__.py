"""The files beside the log: evidence, models, receipts and challenges."""
