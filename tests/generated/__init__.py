"""Seeded pairs of a random model and its port, with at most one planted mistake."""
