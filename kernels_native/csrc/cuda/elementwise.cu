// The Bessel functions, their gradients and isnan, with the arithmetic of the CPU kernels.
//
// A thread takes 16 bytes of each array at a time where all are aligned for that, and single values
// otherwise and at the tail.
#include "bessel/narrow.h"
#include "bessel/one_lane.h"
#include "bessel/wide.h"
#include "cuda/halves.cuh"
#include "sparse/arithmetic.h"

namespace opcheck::cuda {
namespace {

namespace math = opcheck::bessel;

template <class T, int N>
struct alignas(N * sizeof(T)) Bundle {
  T values[N];
};

template <class T, class Out, class Op>
struct Map {
  static constexpr int kCount = 16 / sizeof(T);
  const T *x, *second;
  Out* out;
  Index bundles, count;

  OPCHECK_DEVICE void operator()() const {
    using In = Bundle<T, kCount>;
    const Index first = Index{blockIdx.x} * kBlock + threadIdx.x, step = Index{gridDim.x} * kBlock;
    for (Index b = first; b < bundles; b += step) {
      const In in = reinterpret_cast<const In*>(x)[b];
      const In with = Op::binary ? reinterpret_cast<const In*>(second)[b] : in;
      Bundle<Out, kCount> results;
      OPCHECK_UNROLL
      for (int i = 0; i < kCount; ++i) results.values[i] = Op::of(in.values[i], with.values[i]);
      reinterpret_cast<Bundle<Out, kCount>*>(out)[b] = results;
    }
    for (Index i = bundles * kCount + first; i < count; i += step) {
      out[i] = Op::of(x[i], Op::binary ? second[i] : x[i]);
    }
  }
};

template <class T, class Out, class Op>
void map(const Queue& queue, const Tensor& x, const Tensor* second, const Tensor& out) {
  using Body = Map<T, Out, Op>;
  const void* const with = second ? second->data : nullptr;
  const auto aligned = [](const void* at) {
    return reinterpret_cast<std::uintptr_t>(at) % 16 == 0;
  };
  const Index count = x.shape[0];
  const bool wide = aligned(x.data) && aligned(with) && aligned(out.data);
  const Body body{static_cast<const T*>(x.data), static_cast<const T*>(with),
                  static_cast<Out*>(out.data), wide ? count / Body::kCount : 0, count};
  launch(queue, {std::min(ceil_div(count, kBlock * Body::kCount), most_blocks(queue))}, body);
}

template <class F, bool kWeighted>
struct Bessel {
  static constexpr bool binary = kWeighted;

  template <class T>
  static OPCHECK_DEVICE T of(T x, [[maybe_unused]] T cotangent) {
    if constexpr (std::is_same_v<T, double> && kWeighted) {
      return math::Wide<F, math::OneLane>::weighted(x, cotangent);
    } else if constexpr (std::is_same_v<T, double>) {
      return math::Wide<F, math::OneLane>::value(x);
    } else {
      const float single = widened(x);
      double result = math::Narrow<F, math::OneLane>::value(single, math::cubic_offset(single));
      if constexpr (kWeighted) result *= widened(cotangent);
      return narrowed<T>(static_cast<float>(result));
    }
  }
};

struct IsNan {
  static constexpr bool binary = false;

  template <class T>
  static OPCHECK_DEVICE bool of(T x, T) {
    return sparse::is_nan(widened(x));
  }
};

template <class F, class Slope>
void evaluate(const Queue& queue, const Tensor& x, const Tensor* cotangent, const Tensor& out) {
  visit_float_dtype(x.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    if (cotangent) return map<T, T, Bessel<Slope, true>>(queue, x, cotangent, out);
    map<T, T, Bessel<F, false>>(queue, x, nullptr, out);
  });
}

}  // namespace

void bessel(const Queue& queue, const std::string& name, const Tensor& x, const Tensor* cotangent,
            const Tensor& out) {
  if (name == "i0") return evaluate<math::I0, math::I0Slope>(queue, x, cotangent, out);
  if (name == "i0e") return evaluate<math::I0e, math::I0eSlope>(queue, x, cotangent, out);
  if (name == "i1") return evaluate<math::I1, math::I1Slope>(queue, x, cotangent, out);
  if (name == "i1e") return evaluate<math::I1e, math::I1eSlope>(queue, x, cotangent, out);
  throw std::invalid_argument("there is no Bessel function " + name);
}

void bessel_second_derivative(const Queue& queue, const std::string& name, const Tensor& x,
                              const Tensor& weight, const Tensor& out) {
  if (x.dtype != Dtype::kFloat64) throw std::invalid_argument("expected float64");
  const auto apply = [&](auto function) {
    map<double, double, Bessel<decltype(function), true>>(queue, x, &weight, out);
  };
  if (name == "i0") return apply(math::I0Second{});
  if (name == "i0e") return apply(math::I0eSecond{});
  if (name == "i1") return apply(math::I1Second{});
  if (name == "i1e") return apply(math::I1eSecond{});
  throw std::invalid_argument("there is no Bessel function " + name);
}

void mark_nans(const Queue& queue, const Tensor& x, const Tensor& out) {
  visit_float_dtype(x.dtype, [&](auto tag) {
    map<typename decltype(tag)::type, bool, IsNan>(queue, x, nullptr, out);
  });
}

}  // namespace opcheck::cuda
