"""Feedback on links: several layers, memory, prediction and lost reports.

A report is about *rows*: the layers of a subband, or for `target="channel"` the receive antennas.
"""
