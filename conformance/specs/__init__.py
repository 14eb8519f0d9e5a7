"""From mathematics to a `Spec`."""
