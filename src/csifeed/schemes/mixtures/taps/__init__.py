"""`tap-mixture`: a channel as a few taps, each transform-coded under a Gaussian mixture.

The terminal first undoes what its radio does to every channel. It then finds the channel's own
delays; each gives a tap, a vector over the antennas. A dense channel has one tap instead, at its
timing, which spans several learned frequency profiles. Each tap is labelled with the Gaussian
component that suits it and turned into that component's uncorrelated coefficients, whose variances
both ends then know. One step size quantises them all, and a range coder writes them in just the
bits that those variances call for. The step and the number of taps are searched so that every
report fills its budget. The variances of what was not sent give the base station its covariance.

Mixture transform coding of CSI is published (arXiv 2603.14325), and so are the other parts:
orthogonal least squares, and entropy-constrained trellis-coded quantisation.
"""
