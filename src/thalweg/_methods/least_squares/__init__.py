"""Least squares, plain and non-negative."""
