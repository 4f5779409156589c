"""The Control service, which control.proto describes."""
