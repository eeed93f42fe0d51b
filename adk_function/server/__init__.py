"""The HTTP side: routing, reading a body and writing a response."""
