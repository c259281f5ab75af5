"""Machine code for this processor, through LLVM: writing it, loading it, and sharing it among cores.

``jit`` compiles whole steps with it, and ``fusing`` single expressions.
"""
