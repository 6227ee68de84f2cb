"""Networks, the optimizer and the input normalizer."""
