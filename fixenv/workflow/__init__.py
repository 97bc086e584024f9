"""The loop of diagnose, plan, confirm, execute and verify. It serves any front end."""
