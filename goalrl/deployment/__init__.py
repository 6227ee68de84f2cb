"""These modules run a scene's policy on a robot, and help to set that robot up."""
