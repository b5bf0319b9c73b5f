"""`compile`: Dynamo captures graphs, which are fused, run in the mode, and replayed."""
