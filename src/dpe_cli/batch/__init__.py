"""The restoration of files: input discovery, planning, and local or distributed execution."""
