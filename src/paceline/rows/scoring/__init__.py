"""Calibration, decisions and the metrics of a split."""
