"""From a study file to its jobs, their cache and their results."""
