"""Finds out from a controller's log how it was miswired. docs/diagnosing.md describes the method."""
