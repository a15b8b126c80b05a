"""Motion states and driving events from a car's IMU log."""
