"""The path from an input image to its restoration, shared by the command line and the API."""
