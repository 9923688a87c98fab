"""The HTTP servers: the router as a gateway, and a trained model as a drop-in."""
