"""The medium of dehaze: haze, fog and smog."""
