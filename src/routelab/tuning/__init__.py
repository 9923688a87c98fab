"""Changing classifiers on evidence: training, thresholds, cascades, rubrics and replay."""
