"""Pilots, and channel estimators for one subcarrier."""
