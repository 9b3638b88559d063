"""From results to sentences, tables, plots and the page."""
