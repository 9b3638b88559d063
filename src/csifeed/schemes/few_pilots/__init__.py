"""`pilot-mixture`: learned pilots, a quantised direction, and a Bayesian base station.

The mixture prior follows the Gaussian-mixture estimator of Koller et al. (IEEE TSP 70, 2022),
and learning pilots through the precoder follows Sohrabi, Attiah and Yu (arXiv 2007.06512).
"""
