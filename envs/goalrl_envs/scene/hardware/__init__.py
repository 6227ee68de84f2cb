"""These modules run a scene on a real arm, or on a simulated twin behind the same interface."""
