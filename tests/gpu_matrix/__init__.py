"""Proves the GPU back end in every way that one Linux machine allows: see docs/contributing/gpu-testing.md."""
