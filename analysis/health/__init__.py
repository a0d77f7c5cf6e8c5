"""What the nodes' snapshots say: each NIC and GPU against its peers, and against its own past."""
