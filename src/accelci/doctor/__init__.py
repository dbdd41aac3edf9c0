"""`accelci doctor`: proves that a host can run tests, and tests what accelci assumes about its hardware."""
