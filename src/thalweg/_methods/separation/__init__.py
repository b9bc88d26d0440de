"""ICA and joint diagonalisation."""
