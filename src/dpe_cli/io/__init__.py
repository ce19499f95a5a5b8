"""Reading and writing of images, kernels, masks and numeric tables."""
