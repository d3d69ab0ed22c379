"""Delivers the pipeline to ROS 2: nodes, launching and DDS."""
