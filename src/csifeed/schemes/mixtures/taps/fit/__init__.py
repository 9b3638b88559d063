"""Fitting a tap coder: learn the radio, find taps, cluster them, and count what reports hold."""
