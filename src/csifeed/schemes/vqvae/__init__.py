"""The autoencoders of Turan et al., "Feedback Design with VQ-VAE" (arXiv 2408.04505)."""
