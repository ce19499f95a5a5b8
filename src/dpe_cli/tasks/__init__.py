"""The built-in tasks. Each has its `Task` in `task.py`, and its training in `training.py`."""
