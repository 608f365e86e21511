"""What is done with stored runs."""
