"""The six checks, the obligations that they discharge, and the verdict that follows."""
