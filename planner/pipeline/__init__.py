"""The commands as library functions: cache, train and simulate."""
