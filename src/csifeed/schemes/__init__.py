"""Feedback schemes: the contract and the registry here, and a folder for each family."""
