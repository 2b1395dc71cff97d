"""Tables as records."""
