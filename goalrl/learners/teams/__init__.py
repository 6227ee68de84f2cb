"""Learners for several agents at once."""
