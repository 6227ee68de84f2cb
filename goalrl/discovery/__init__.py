"""Finding, from random steps, what the agent moves its goal with."""
