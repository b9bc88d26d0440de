"""The algorithms. They know the operations of a backend, and no array library."""
