"""`pilot-mixture`: learned pilots, a quantised direction, and a Bayesian base station.

With fewer pilots than antennas the terminal never sees its channel, so it sends what it does see:
the norm and the direction of its weighted observation. The base station has learned a Gaussian
mixture of the cell's channels, and infers from it a mean and a covariance. The pilots and the
weighting are trained on the sum-rate that this belief gives. Channels of two paths are sent as two
angles instead, and several subcarriers go through the tap coder.

The mixture prior follows the Gaussian-mixture estimator of Koller et al. (IEEE TSP 70, 2022),
and learning pilots through the precoder follows Sohrabi, Attiah and Yu (arXiv 2007.06512).
"""
