"""The tasks dehaze and underwater, which solve I = t J + (1 − t) A for the transmission t.

The solver works on a thumbnail. The radiance J is then rendered at the image's full size.
"""
