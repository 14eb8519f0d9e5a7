"""What the gate knows of particular projects' trees."""
