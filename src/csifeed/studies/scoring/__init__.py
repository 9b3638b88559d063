"""From models and test channels to figures with intervals."""
