"""Conversion between image messages and frames, for nodes and bags. Nothing imports ROS."""
