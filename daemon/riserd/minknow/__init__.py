"""The only code that knows MinKNOW."""
