"""Ranks: finding them, starting them and talking between them."""
