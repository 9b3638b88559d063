"""Wideband autoencoders: a delay window, a network, and a codeword of quantised real values.

They are SCEnet (Lin et al.), the networks that it is compared with, and users' own.
"""
