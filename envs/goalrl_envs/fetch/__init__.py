"""Environments with the Fetch robot."""
