"""The viewer's server side: each client's scans, their corrections and their export."""
