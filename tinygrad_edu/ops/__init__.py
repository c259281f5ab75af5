"""The built-in ops, one file per family. Each works on arrays and on Tensors alike."""

from types import ModuleType

from ..op import Op


def ops_in(*families: ModuleType) -> frozenset[Op]:
    """The ops that these files define or import."""
    return frozenset(op for family in families for op in vars(family).values() if isinstance(op, Op))
