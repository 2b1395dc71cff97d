"""A verdict in words: text, the HTML report, certificates and receipts."""
