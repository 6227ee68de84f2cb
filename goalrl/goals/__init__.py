"""Environments seen through goals: wrappers, tasks and goal specs."""
