"""Learners that follow the gradient of a stochastic policy, on the steps that it has just taken."""
