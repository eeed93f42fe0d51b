"""Parsing and encoding that several protocols use."""
