"""Saved plans: from a Plan to a file, and from a file to the same Plan for another target."""
