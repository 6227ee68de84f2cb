"""The whole config: reading it, its defaults, and what it may not combine. Builds nothing."""
