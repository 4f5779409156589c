"""From chunks of signal to calls."""
