"""A simulated camera: the optics, the sensor and the processing that degrade real photos."""
