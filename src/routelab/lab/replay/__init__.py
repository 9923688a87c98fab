"""`replay`: stored traffic through another config."""
