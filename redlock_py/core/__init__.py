"""The life of a claim: its states, its wait, its renewal and its release. No sockets."""
