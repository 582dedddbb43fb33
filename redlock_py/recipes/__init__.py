"""The jobs that are built on the verbs of `core`, which names none of them."""
