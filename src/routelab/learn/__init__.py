"""The local model. Serving (`model`) needs only NumPy; `training` brings in scikit-learn."""
