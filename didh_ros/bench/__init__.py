"""Measures speed, image quality and detector scores."""
