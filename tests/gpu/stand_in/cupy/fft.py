"""array-api-compat imports this."""
