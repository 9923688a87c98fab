"""Notebooks run by papermill, and the pages made from them."""
