"""A model's files, and the graph that every back end runs."""
