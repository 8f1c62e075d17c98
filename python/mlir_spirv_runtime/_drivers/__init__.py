"""What a device offers, and how it is given commands."""
