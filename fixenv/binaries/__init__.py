"""Reads native files and imitates their loader. Knows nothing of packages."""
