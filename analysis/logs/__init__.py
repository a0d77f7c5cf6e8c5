"""Reading logs of nccl-tests tables, however they were captured."""
