"""The dispatch layer, and each backend's operations. Only this package asks what an array is."""
