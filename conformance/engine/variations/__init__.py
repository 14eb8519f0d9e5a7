"""Cases that a subject has passed, put to it again in other layouts, sequences and sizes.

Each way to do so is one subclass of `Variation`, and `choice.variations_of` lists them.
"""
