"""Where a change asks less than its base did."""
