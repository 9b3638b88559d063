"""Feedback with no network and no entropy coding.

`dft` estimates the channel and names the nearest of a grid of beams. `lloyd` names the nearest of
some learned vectors, and then does so again for what is left. `pca` turns the channel into
uncorrelated coefficients, and gives the strong ones more bits than the weak.
"""
