"""Acting: policies, the behaviors that explore, and collecting episodes."""
