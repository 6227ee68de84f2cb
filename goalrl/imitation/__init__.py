"""Demonstrations: recording, storing and checking them, and choosing what to imitate."""
