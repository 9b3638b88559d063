"""csifeed's own schemes, which code a channel under a learned Gaussian mixture."""
