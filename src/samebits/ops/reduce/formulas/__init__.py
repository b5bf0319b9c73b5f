"""The arithmetic of `reduce`: a first stage in `totals`, and an exact one in `digits`."""
