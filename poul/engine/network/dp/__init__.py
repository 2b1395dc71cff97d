"""Differentially private training (DP-SGD), in portable arithmetic."""
