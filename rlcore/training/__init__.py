"""The one outer loop, its stages, and retrying poor attempts."""
