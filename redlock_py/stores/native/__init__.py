"""The native format, which the queue, the tokens and all the primitives share."""
