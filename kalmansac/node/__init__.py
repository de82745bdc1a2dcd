"""The ROS 2 node. Importing `running` or `outputs` needs the user's own ROS installation."""
