"""What needs attention, for `status` and the sensors."""
