"""The lab: one folder for each of the user's jobs, which ask questions of what a router stored."""
