"""Pictures: reading them as people have them, and cutting them into what a vision tower takes."""
