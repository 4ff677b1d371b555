"""Dataset readers, and the choice of scenarios from them."""
