"""One file for each kind of fault. Rules are pure: they read evidence and return findings."""
