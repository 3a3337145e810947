"""Brokers, clients and raw requests for the interop tests."""
