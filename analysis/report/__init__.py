"""A reviewed run as CSV, plots, PDF, Markdown, JUnit and metrics. Nothing here opens a run."""
