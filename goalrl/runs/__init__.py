"""A run's life: its folder, its evaluations, and starting, saving and resuming it."""
