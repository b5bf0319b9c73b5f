"""What runs any operator's kernels. It knows no operator."""

import time

IMPORTED_AT = time.time()
