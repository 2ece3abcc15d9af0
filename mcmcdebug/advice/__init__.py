"""What the advice checks share."""
