"""`tap-mixture`: a channel as a few delay taps, each transform-coded under a Gaussian mixture.

Mixture transform coding of CSI is published (arXiv 2603.14325), and so are the other parts:
orthogonal least squares, and entropy-constrained scalar quantisation.
"""
