"""Ports that share neither names nor operators with their references."""
