"""From an actor and a batch of environments to episodes."""
