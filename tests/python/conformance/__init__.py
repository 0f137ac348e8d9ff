"""Compares ovbridge with eager on the inputs of PyTorch's own OpInfo and ModuleInfo tables.

From tests/python, `python -m conformance --help` lists the ways to pick entries and dtypes.
"""
