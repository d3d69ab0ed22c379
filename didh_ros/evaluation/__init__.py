"""Metrics, data sets and baselines."""
