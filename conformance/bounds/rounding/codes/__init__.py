"""Steps that round to a few bits. Their error is no variance: each entry has a few candidates."""
