"""Support for the launch files. Only `actions` imports ROS."""
