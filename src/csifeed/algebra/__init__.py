"""Linear algebra that knows no radio: Hermitian forms, principal components, real pairs."""
