"""The settings that each kind of recipe may hold."""
