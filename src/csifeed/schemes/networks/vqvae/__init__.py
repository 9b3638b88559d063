"""The autoencoders of Turan et al., "Feedback Design with VQ-VAE" (arXiv 2408.04505).

A network at the terminal turns a few noisy pilots into a short vector, and each entry is replaced
by the nearest of some learned levels. A network at the base station turns the levels' indices back
into a channel (`vqvae-i`), or into a mean and a covariance (`vqvae-s`), which lets a robust
precoder allow for what the report leaves open. `ae` sends the vector as floats.
"""
