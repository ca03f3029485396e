"""Direct calls of an operator: on its core kernel where that applies, and otherwise on its lowering."""
