"""Turns remedies into one ordered, checked plan."""
