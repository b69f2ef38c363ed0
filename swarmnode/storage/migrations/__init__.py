"""Converts what earlier releases stored to today's formats, so that no other code has to know them."""
