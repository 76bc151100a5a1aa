"""The failure search, which varies all parameters together to find where a policy fails, and describes that region."""
