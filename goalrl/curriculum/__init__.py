"""What the agent can influence, its competence, and task choice."""
