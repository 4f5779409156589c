"""The gRPC service through which clients watch the daemon: statistics, streams and exports."""
