"""Presenting an evaluation's results as sentences, tables, plots and HTML pages."""
