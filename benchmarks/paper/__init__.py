"""The experiments of section IV of the paper."""
