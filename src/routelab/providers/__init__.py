"""Where a call goes, what it looks like on the wire, and how it is sent."""
