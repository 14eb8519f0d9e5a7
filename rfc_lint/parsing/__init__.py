"""From bytes to a document with sections, and the templates that it is held to."""
