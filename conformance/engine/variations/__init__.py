"""Cases that a subject has passed, put to it again in other layouts, sequences and sizes."""
