"""Which rows of a case are independent of each other, and the batches that can be made of them."""
