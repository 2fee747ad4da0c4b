import jax
import psutil
import pytest

import dsmjax  # noqa: F401  (turns on float64)

jax.config.update("jax_numpy_rank_promotion", "raise")

# These run the machine code that users get, on the reference values and on large inputs. The
# others spend their time compiling, which takes half as long without LLVM's optimiser.
OPTIMISED = {
    "test_design",
    "test_complexity",
    "test_references",
    "test_learning_curve",
    "test_sweep",
    "test_long_sweeps",
    "test_cli",
}


@pytest.fixture(autouse=True, scope="module")
def _compilation(request):
    is_optimised = request.module.__name__ in OPTIMISED
    has_plain_code = jax.config.read("jax_disable_most_optimizations")
    # Modules share compiled programs, until those pile up.
    if (is_optimised and has_plain_code) or psutil.Process().memory_info().rss > 3e9:
        jax.clear_caches()
    jax.config.update("jax_disable_most_optimizations", not is_optimised)
