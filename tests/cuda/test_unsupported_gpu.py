"""device.cu, compiled for the host against an imitation of the CUDA runtime."""

import shutil
import subprocess
from pathlib import Path

import pytest

CSRC = Path(__file__).parents[2] / "kernels_native/csrc"

# Takes the place of grid.cuh: a T4 with a working driver. The statuses have the runtime's numbers.
RUNTIME = """
#include <string>
#define __global__
#define CUDART_VERSION 13000
enum cudaError_t {
  cudaSuccess, cudaErrorInsufficientDriver = 35, cudaErrorInvalidDeviceFunction = 98,
  cudaErrorNoDevice = 100, cudaErrorNoKernelImageForDevice = 209,
  cudaErrorUnsupportedPtxVersion = 222
};
enum { cudaDevAttrComputeCapabilityMajor = 7, cudaDevAttrComputeCapabilityMinor = 5 };
struct cudaFuncAttributes {};
cudaError_t loading;
cudaError_t answer(int* to, int value) { return *to = value, cudaSuccess; }
cudaError_t cudaDriverGetVersion(int* version) { return answer(version, 13000); }
cudaError_t cudaGetDeviceCount(int* count) { return answer(count, 1); }
cudaError_t cudaGetDevice(int* device) { return answer(device, 0); }
cudaError_t cudaDeviceGetAttribute(int* value, int name, int) { return answer(value, name); }
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, void (*)()) { return loading; }
cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t) { return "busy"; }
void check(cudaError_t, const char*) {}
namespace opcheck::cuda { std::string unavailable_reason(); }
int main() {
  for (int status : {0, 46, 98, 209}) {
    loading = cudaError_t(status);
    std::puts(opcheck::cuda::unavailable_reason().c_str());
  }
}
"""


@pytest.mark.skipif(not shutil.which("c++"), reason="no C++ compiler")
def test_a_gpu_is_available_only_if_the_kernels_load_on_it(tmp_path):
    (tmp_path / "cuda").mkdir()
    (tmp_path / "cuda/grid.cuh").write_text(RUNTIME)
    program, source = tmp_path / "program", CSRC / "cuda/device.cu"
    subprocess.run(
        ["c++", "-std=c++17", "-I", tmp_path, "-xc++", source, "-o", program], check=True
    )
    fine, busy, *unbuilt = subprocess.check_output([program], text=True).splitlines()
    assert (fine, busy) == ("", "busy")
    assert ["sm_75; reinstall it with CUDAARCHS=75" in reason for reason in unbuilt] == [True] * 2
