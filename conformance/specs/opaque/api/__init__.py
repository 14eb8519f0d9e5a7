"""A framework's public function as its own reference."""
