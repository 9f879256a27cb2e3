"""An iSCSI initiator for tests. It writes PDUs itself, and checks each one that it receives.

It follows RFC 7143, and shares nothing with Gyre.
"""
