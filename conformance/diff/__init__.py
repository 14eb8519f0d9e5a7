"""Whether two implementations give the same numbers on the same inputs."""
