"""What runs inside the sandbox. A change of behaviour here needs a new `CHECKS_VERSION`."""
