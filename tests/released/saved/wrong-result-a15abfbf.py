"""Reproduces a difference whose cause is wrong-result. Exits with 1 for as long as there is one."""

import pickle
import pkgutil
import sys
from pathlib import Path

import numpy as np

import samebits

saved = np.load(Path(__file__).with_suffix('.npz'))
objects = pickle.loads(Path(__file__).with_suffix('.pickle').read_bytes())
implementations = {'ours': samebits.nms, 'other': objects[0]}
inputs = (
    saved['array0'],
    saved['array1'],
    0.5,
)
report = samebits.check_consistency(
    implementations,
    inputs,
    op='nms',
    devices=['cpu'],
)
print(report)
sys.exit(0 if report.ok else 1)
