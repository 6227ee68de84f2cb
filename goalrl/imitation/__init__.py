"""Tutors and experts: demonstrating during training, giving feedback, and recording datasets."""
