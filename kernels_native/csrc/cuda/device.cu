// Whether there is a device that these kernels can run on.
#include "cuda/grid.cuh"

namespace opcheck::cuda {
namespace {

// Compiled for the same GPUs as every other kernel, so the runtime can load all of them or none.
__global__ void probe() {}

std::string why_kernels_do_not_load() {
  cudaFuncAttributes attributes;
  const cudaError_t status = cudaFuncGetAttributes(&attributes, probe);
  if (status == cudaSuccess) return "";
  static_cast<void>(cudaGetLastError());
  if (status != cudaErrorNoKernelImageForDevice && status != cudaErrorInvalidDeviceFunction &&
      status != cudaErrorUnsupportedPtxVersion) {
    return cudaGetErrorString(status);
  }
  int device = 0, major = 0, minor = 0;
  check(cudaGetDevice(&device), "to find the device");
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device),
        "to describe the device");
  check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device),
        "to describe the device");
  const std::string architecture = std::to_string(10 * major + minor);
  return "this opcheck has no kernels for the GPU's architecture, sm_" + architecture +
         "; reinstall it with CUDAARCHS=" + architecture + " and an nvcc that supports that";
}

}  // namespace

int driver_version() {
  int version = 0;
  check(cudaDriverGetVersion(&version), "to find the driver");
  return version;
}

std::string unavailable_reason() {
  if (driver_version() == 0) return "no NVIDIA driver is installed";
  int devices = 0;
  const cudaError_t status = cudaGetDeviceCount(&devices);
  static_cast<void>(cudaGetLastError());
  if (status == cudaErrorInsufficientDriver) {
    return "the NVIDIA driver is too old for CUDA " + std::to_string(CUDART_VERSION / 1000);
  }
  if (status == cudaErrorNoDevice || (status == cudaSuccess && devices == 0)) {
    return "the NVIDIA driver finds no device";
  }
  return status == cudaSuccess ? why_kernels_do_not_load() : cudaGetErrorString(status);
}

}  // namespace opcheck::cuda
