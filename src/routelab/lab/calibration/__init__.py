"""`calibration`: whether a confidence can be trusted."""
