"""Networks, their inputs, the plain behavior and the optimizer."""
