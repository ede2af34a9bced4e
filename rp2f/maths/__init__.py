"""Pure functions on tensors. They mutate nothing that they are given."""
