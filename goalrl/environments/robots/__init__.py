"""These modules open the robot that a robot file describes, and run a scene on it."""
