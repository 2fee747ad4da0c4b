"""Learning curves of denoising score matching with random features.

The public names are listed in `__init__.pyi`. Each loads on first use, so that the command
line starts without JAX and a plain curve without xarray or matplotlib.
"""

import os
import sys

import lazy_loader

__version__ = "0.1.0"

if "jax" in sys.modules:
    sys.modules["jax"].config.update("jax_enable_x64", True)
else:
    os.environ["JAX_ENABLE_X64"] = "1"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
