"""The command line. Building the help imports none of torch, NumPy, rich, OpenCV and Pillow."""
