"""Image types and image-processing primitives that depend on no task, model or file format."""
