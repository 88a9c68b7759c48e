"""How a working set is sized and conditioned, in the data's features or a kernel's."""
