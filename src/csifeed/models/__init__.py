"""Training, loading, parting and checking a model, for channels and links alike."""
