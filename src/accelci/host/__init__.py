"""This host's devices, leases and ports, and `accelci exec`."""
