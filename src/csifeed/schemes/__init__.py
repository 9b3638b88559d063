"""Feedback schemes: the contract, the registry, and one module or folder per family."""
