"""What runs any operator's kernels. It knows no operator."""
