"""The soak: stacks of bdevs, a verifying client for each front end, and changes made under them."""
