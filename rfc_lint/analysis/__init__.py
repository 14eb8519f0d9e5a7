"""What a document says: its subject, signatures, parameters, kernels and claims."""
