"""What a kernel's integer arguments mean, and fresh ones that mean the same at other shapes."""
