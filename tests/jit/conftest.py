import dataclasses
import platform

import pytest

from tinygrad_edu.jit.plan import kernels, planner
from tinygrad_edu.native import target

X86 = {"avx2": ("haswell", "+avx,+avx2,+fma"), "sse2": ("x86-64", "+sse2")}


@pytest.fixture(scope="module", params=["host", "avx2", "sse2", "shared"])
def every_target(request):
    """The host, two older processors, and the host with even small kernels cut up for cache and for three cores."""
    chosen = target.host()
    with pytest.MonkeyPatch.context() as patch:
        if request.param in X86:
            if platform.machine() not in ("x86_64", "AMD64") or "+avx2" not in chosen.features:
                pytest.skip("this processor cannot run it")
            chosen = target.Target(chosen.triple, *X86[request.param])
        elif request.param == "shared":
            chosen = dataclasses.replace(chosen, cores=3)
            patch.setattr(kernels, "WORTH_SHARING", 1)
            patch.setattr(planner, "SHARED_OVER_ALONE", 0)
            patch.setattr(planner, "CACHED_BYTES", 64)
            patch.setattr(planner, "SHORTEST_BLOCK", 8)
        patch.setattr(target, "host", lambda: chosen)
        yield
