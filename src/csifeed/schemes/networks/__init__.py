"""Autoencoders: those of the two papers, their rivals, and users' own."""
