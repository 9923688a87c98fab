"""Topics in unlabelled traffic, and the rubric and config that follow from them."""
