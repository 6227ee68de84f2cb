"""Trainers, and the wiring of their components."""
