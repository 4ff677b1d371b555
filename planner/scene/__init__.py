"""Scenes and maps as arrays, and the geometry that everything else stands on."""
