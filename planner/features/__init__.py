"""From a scene and its map to the arrays that a network reads. Caching and simulation share this one path."""
