"""Searching all parameters together for where a policy fails, and saying it in words."""
