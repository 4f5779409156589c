"""For maintainers: rebuilds the shipped parameters and models from public data, and measures them."""
