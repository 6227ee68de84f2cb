"""Acting: the policy, exploration, relay and episode collection."""
