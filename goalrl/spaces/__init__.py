"""Gymnasium spaces: flattening observations, scaling actions, and describing both."""
