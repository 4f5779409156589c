"""The gRPC service through which clients steer and watch the daemon."""
