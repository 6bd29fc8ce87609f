"""HTTP, and a module for each wire format."""
