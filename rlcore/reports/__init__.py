"""From numbers to verdicts, plots and pages."""
