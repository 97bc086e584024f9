"""Loads and validates recipes."""
