"""A goal environment from a MuJoCo model file."""
