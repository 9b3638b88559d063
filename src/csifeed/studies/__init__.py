"""Comparing schemes: scoring them, running a study file, and reporting the results."""
