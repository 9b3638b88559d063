"""Drawing channels from TR 38.901, from a few paths or from a traced scene."""
