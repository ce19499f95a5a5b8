"""The DPE iteration. It depends on no task, model or file format, and prints nothing."""
