"""Reading other people's files into sets."""
