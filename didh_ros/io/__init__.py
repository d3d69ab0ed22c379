"""Messages, images, videos, bags and the LUCID camera. No module here imports ROS."""
