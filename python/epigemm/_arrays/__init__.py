"""Arrays of every library, their element types, and the views that make them 4-bit or scaled operands."""

import sys

from . import nibbles, scaled

# Pickles that release 0.1.0 wrote name these modules.
sys.modules.update({"epigemm._int4": nibbles, "epigemm._scaled": scaled})
