"""One module for each problem: its public functions, objective, dual and choice of method."""
