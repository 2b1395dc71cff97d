"""Commands for the auditor, and for the person who holds a receipt."""
