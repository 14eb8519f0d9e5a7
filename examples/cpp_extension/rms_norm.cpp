// RMS normalisation of each row of a float32 matrix, as the operator torch.ops.example.rms_norm.

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <cmath>

namespace {

using torch::stable::Tensor;

Tensor rms_norm(const Tensor& input, const Tensor& weight, double eps) {
  STD_TORCH_CHECK(input.dim() == 2 && weight.dim() == 1 && input.size(1) == weight.size(0),
                  "rms_norm takes a matrix, and a weight for each of its columns");
  const Tensor packed = torch::stable::contiguous(input);
  const Tensor packed_weight = torch::stable::contiguous(weight);
  const int64_t rows = input.size(0), columns = input.size(1);
  Tensor output = torch::stable::new_empty(input, {rows, columns});

  const float* scale = packed_weight.const_data_ptr<float>();
  for (int64_t row = 0; row < rows; ++row) {
    const float* x = packed.const_data_ptr<float>() + row * columns;
    float* y = output.mutable_data_ptr<float>() + row * columns;
    double squares = 0;
    for (int64_t i = 0; i < columns; ++i) squares += double{x[i]} * x[i];
    const double inverse = 1 / std::sqrt(squares / columns + eps);
    for (int64_t i = 0; i < columns; ++i) y[i] = x[i] * inverse * scale[i];
  }
  return output;
}

}  // namespace

STABLE_TORCH_LIBRARY(example, m) {
  m.def("rms_norm(Tensor x, Tensor weight, float eps) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(example, CPU, m) { m.impl("rms_norm", TORCH_BOX(&rms_norm)); }
