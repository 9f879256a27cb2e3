"""What the teardown suites share."""
