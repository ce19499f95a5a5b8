"""The medium of underwater: water, which attenuates each channel at its own rate."""
