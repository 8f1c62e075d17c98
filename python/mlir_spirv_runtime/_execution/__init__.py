"""Turns a call into commands and gives them memory, in the same way for every driver."""
