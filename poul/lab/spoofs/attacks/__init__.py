"""The attacks, by what they forge. `catalogue` lists them."""
