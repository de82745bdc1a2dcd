"""The ROS 2 node. Importing its modules needs the user's own ROS installation."""
