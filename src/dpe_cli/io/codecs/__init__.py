"""One module for each format, with the `decode_image` and `encode_image` that `io.images` calls.

No single library preserves everything. Pillow handles the metadata but reduces color to 8 bits,
so other libraries handle pixels of a higher bit depth.
"""
