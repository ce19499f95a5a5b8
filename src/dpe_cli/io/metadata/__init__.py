"""Editing of EXIF and XMP metadata, and construction of ICC color profiles."""
