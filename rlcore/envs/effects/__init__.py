"""Parameters that any environment has, because they act between it and the policy."""
