"""Tasks, and the goal spec that scores them."""
