import jax
import pytest

import dsmjax  # noqa: F401  (turns on float64)

jax.config.update("jax_numpy_rank_promotion", "raise")

# These run the machine code that users get, on the reference values and on large inputs. The
# others spend their time compiling, which takes half as long without LLVM's optimiser.
OPTIMISED = {"test_learning_curve", "test_sweep", "test_long_sweeps", "test_cli"}


@pytest.fixture(autouse=True, scope="module")
def _compilation(request):
    jax.config.update("jax_disable_most_optimizations", request.module.__name__ not in OPTIMISED)
    yield
    jax.clear_caches()  # Compiled programs would otherwise pile up to several GB.
