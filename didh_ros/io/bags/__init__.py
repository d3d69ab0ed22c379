"""ROS 1 and ROS 2 bags, through the rosbags library: no ROS is needed."""
