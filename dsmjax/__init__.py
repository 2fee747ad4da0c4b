"""Learning curves of denoising score matching with random features.

The public names are listed in `__init__.pyi`. Each loads on first use, so that the command
line starts without JAX and a plain curve without xarray or matplotlib.
"""

import lazy_loader

from . import precision

__version__ = "0.2.0"

precision.use_float64()

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
