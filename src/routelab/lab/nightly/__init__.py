"""The nightly job: what changed, the dated report, and the index of nights."""
