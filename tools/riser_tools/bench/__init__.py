"""`riser bench`. Each section is a module whose `rows(bench)` gives its part of the table."""
