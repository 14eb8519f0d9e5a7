// Whether there is a device to run on.
#include "cuda/grid.cuh"

namespace opcheck::cuda {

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
  return status == cudaSuccess ? "" : cudaGetErrorString(status);
}

}  // namespace opcheck::cuda
