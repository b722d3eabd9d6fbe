"""What `Resume` is made of."""
