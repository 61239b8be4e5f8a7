"""More questions to ask of a graph than whether it gives the reference's result."""
