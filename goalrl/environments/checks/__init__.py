"""What hindsight relies on in an environment, and how to mend each fault."""
