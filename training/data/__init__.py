"""Generates training samples from directories of images."""
