"""`tune calibration`: a correction of a classifier's probabilities, learnt from labels."""
