"""One trial: set up, call, capture, grade, tear down."""
