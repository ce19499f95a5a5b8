"""Forward operators, each with its adjoint and proximal step, for inference and training."""
