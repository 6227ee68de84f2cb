"""Actor-critic learners for continuous actions."""
