"""Wideband autoencoders: SCEnet (Lin et al.), its rivals, and users' own.

The terminal transforms the subcarriers to delay taps, and keeps the window that holds the power. A
network compresses that image into a codeword, whose values are quantised one by one, and a second
network expands it again. SCEnet halves the codeword four times with tiny convolutions that all
antennas share, so that one model serves four report lengths and any array.
"""
