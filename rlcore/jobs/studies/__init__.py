"""Many runs judged together: comparisons of curricula, and sweeps over settings."""
