"""The PyTorch host: it observes calls, passes tensors to the core and runs fallback ops."""
