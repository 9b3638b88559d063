"""Pieces that several families of schemes use."""
