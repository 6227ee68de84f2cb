"""Competence tracking and task choice."""
