"""The built-in ops, one file per family. Each works on arrays and on Tensors alike."""
