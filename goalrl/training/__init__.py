"""Configs, the training loop, evaluation and the run folder."""
