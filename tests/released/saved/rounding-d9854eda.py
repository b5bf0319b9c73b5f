"""Reproduces a difference whose cause is rounding. Exits with 1 for as long as there is one."""

import pkgutil
import sys
from pathlib import Path

import numpy as np
import torch

import samebits

saved = np.load(Path(__file__).with_suffix('.npz'))
implementations = {'ours': samebits.box_iou, 'theirs': pkgutil.resolve_name('torchvision.ops.boxes:box_iou')}
inputs = (
    torch.from_numpy(saved['array0']),
    torch.from_numpy(saved['array1']),
)
report = samebits.check_consistency(
    implementations,
    inputs,
    op='box_iou',
    devices=['cpu'],
    ulps=2,
    rtol=0.0,
    atol=0.0,
)
print(report)
sys.exit(0 if report.ok else 1)
