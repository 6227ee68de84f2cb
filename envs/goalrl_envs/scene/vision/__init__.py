"""These modules give a scene's policy images, in which the look of each episode is random."""
