"""The one place that reads the shapes of providers and frameworks: messages, replies, streams."""
