"""Generates the manual's reference pages from the source. `make reference` renews them."""
