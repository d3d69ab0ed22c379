"""LUCID cameras, through the Arena SDK. Nothing here imports ROS."""
