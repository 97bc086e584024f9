"""One module for each command, imported only when it runs.

Its `run` fills in the JSON document, and returns the outcome.
"""
