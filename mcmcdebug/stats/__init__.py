"""Statistics on plain arrays. Nothing here knows about samplers."""
