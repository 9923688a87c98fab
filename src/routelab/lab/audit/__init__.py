"""`audit`: what each classifier really read."""
