"""Comparing schemes: scoring, intervals, study files, and the results page."""
