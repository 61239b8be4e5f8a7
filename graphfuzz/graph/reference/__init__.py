"""What a graph should compute: the reference run, its error envelope, and the search for inputs."""
