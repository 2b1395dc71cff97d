"""Arrays and images as records."""
