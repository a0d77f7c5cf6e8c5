"""The judge of snapshots: what nodes say of their NICs and GPUs goes in, observations come out."""
