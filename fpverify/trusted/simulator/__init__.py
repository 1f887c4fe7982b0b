"""The exact forward pass on concrete words, vectorised over positions and batches."""
