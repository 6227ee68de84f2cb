"""Learners for discrete actions."""
