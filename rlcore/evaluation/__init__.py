"""From a policy and a simulator to numbers."""
