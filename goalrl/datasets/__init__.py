"""Datasets of demonstrations: their formats, their checks, and their conversion to episodes."""
