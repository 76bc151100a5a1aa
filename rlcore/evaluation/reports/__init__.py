"""An evaluation's results as sentences, tables, plots and pages."""
