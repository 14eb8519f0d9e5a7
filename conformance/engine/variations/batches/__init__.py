"""The family `batch-invariance`: a row must have the same bits in every batch.

`planning` finds the batch and makes pools of rows, `rebatched` puts batches of those to the kernel,
and `verdicts` says what a run has shown.
"""
