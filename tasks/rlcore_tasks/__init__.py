"""Prefect tasks. Each names one rlcore call and its retry policy."""
