"""Times the kernels, inference and training beside their rivals and against the machine's floors."""
