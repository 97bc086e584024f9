"""Commands, prompts and rendering: the only code that prints."""
