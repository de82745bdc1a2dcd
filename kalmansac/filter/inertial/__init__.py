"""What a filter does with an IMU."""
