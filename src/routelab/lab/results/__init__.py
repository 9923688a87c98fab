"""The result protocol, and the tables and figures that results share."""
