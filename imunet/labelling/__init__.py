"""Labels from a log's own speed and gyro, by the definitions that label the simulator."""
