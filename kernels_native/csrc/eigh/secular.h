// The eigenvalues and vectors of D + z z^T, for a diagonal D, with one root in each lane.
//
// Method. With w = z^2, the eigenvalues are the roots of f(x) = 1 + sum w_j / (d_j - x), one after
// each pole d_j. A root is kept as its offset from the nearer pole, so that each d_j - x has full
// relative accuracy. Each step solves a model of f with two poles, inside a bracket. Then z is
// found anew from the roots, which makes the vectors z_j / (d_j - x) orthogonal (Gu and Eisenstat).
//
// The poles must ascend, and their gaps and each |z_j| must be about eps or more, on a scale of 1.
#pragma once

#include <algorithm>
#include <limits>

#include "common/buffer.h"
#include "eigh/tridiagonal.h"

namespace opcheck::eigh {
inline namespace OPCHECK_TARGET {

template <class R>
class Secular {
  using V = Vec<R>;
  static constexpr int kStep = kLanes<R>;

 public:
  // The vectors come this many registers at a time.
  static constexpr int kPacks = 2;

  explicit Secular(int most) : room_(most + kPacks * kStep + 1), memory_(5 * room_) {}

  // The caller fills these.
  R* poles() const { return &memory_[0]; }
  R* z() const { return &memory_[room_]; }

  // For D + rho z z^T.
  void solve(int count, R rho) {
    count_ = count;
    R total = 0;
    for (int j = 0; j < count; ++j) total += weights()[j] = rho * z()[j] * z()[j];
    // The last root is within `total` of its pole. A pole of no weight closes its interval.
    std::fill(poles() + count, poles() + room_, poles()[count - 1] + 4 * total);
    std::fill(weights() + count, weights() + room_, R{0});
    std::fill(z() + count, z() + room_, R{1});
    for (int first = 0; first < count; first += kStep) find_roots(first);
    std::fill(origins() + count, origins() + room_, origins()[count - 1]);
    std::fill(offsets() + count, offsets() + room_, offsets()[count - 1]);
    for (int first = 0; first < count; first += kStep) refit_z(first);
  }

  R root(int k) const { return origins()[k] + offsets()[k]; }

  // Entry j of the vectors of the roots from `first` on goes to vectors[j * kPacks] and the next.
  void find_vectors(int first, V* vectors) const {
    for (int p = 0; p < kPacks; ++p) {
      const V origin = load<V>(origins() + first + p * kStep);
      const V offset = load<V>(offsets() + first + p * kStep);
      V squares{};
      for (int j = 0; j < count_; ++j) {
        const V entry = vectors[j * kPacks + p] = z()[j] / ((poles()[j] - origin) - offset);
        squares = mul_add(entry, entry, squares);
      }
      const V factor = 1 / square_root(squares);
      for (int j = 0; j < count_; ++j) vectors[j * kPacks + p] *= factor;
    }
  }

 private:
  R* weights() const { return &memory_[2 * room_]; }
  R* origins() const { return &memory_[3 * room_]; }
  R* offsets() const { return &memory_[4 * room_]; }

  // The terms of f and of its slope, from the poles on each side of x.
  struct Sums {
    V left{}, left_slope{}, right{}, right_slope{};
  };

  OPCHECK_INLINE Sums evaluate(int first, V origin, V offset) const {
    const R *const d = poles(), *const w = weights();
    const int after = std::min(first + kStep, count_);
    Sums sums;
    // The nearest poles tend to give the largest terms, so they come last.
    for (int j = 0; j < first; ++j) {
      const V inverse = 1 / ((d[j] - origin) - offset), term = w[j] * inverse;
      sums.left += term, sums.left_slope = mul_add(term, inverse, sums.left_slope);
    }
    for (int j = count_ - 1; j >= after; --j) {
      const V inverse = 1 / ((d[j] - origin) - offset), term = w[j] * inverse;
      sums.right += term, sums.right_slope = mul_add(term, inverse, sums.right_slope);
    }
    for (int j = first; j < after; ++j) {
      const V inverse = 1 / ((d[j] - origin) - offset), term = w[j] * inverse;
      const V left = minimum(term, V{}), right = maximum(term, V{});
      sums.left += left, sums.left_slope = mul_add(left, inverse, sums.left_slope);
      sums.right += right, sums.right_slope = mul_add(right, inverse, sums.right_slope);
    }
    return sums;
  }

  // The root of c - near / t + far / (gap - t) between 0 and gap.
  static OPCHECK_INLINE V model_root(V c, V near, V far, V gap) {
    const V scaled = c * gap, sum = scaled + near + far, difference = scaled - near + far;
    const V radical = square_root(mul_add(difference, difference, 4 * near * far));
    return gap * ((sum > 0 ? 2 * near : sum - radical) / (sum > 0 ? sum + radical : 2 * scaled));
  }

  void find_roots(int first) {
    constexpr R eps = Limits<V>::kEps;
    // A root takes about four steps. After the first limit every other step bisects, which brings
    // any bracket down to one number within the second.
    constexpr int kFreeSteps = 30, kMostSteps = kFreeSteps + 10 * std::numeric_limits<R>::digits;
    V below, above, weight_below, weight_above;
    for (int lane = 0; lane < kStep; ++lane) {
      const int k = std::min(first + lane, count_ - 1);
      below[lane] = poles()[k], weight_below[lane] = weights()[k];
      above[lane] = poles()[k + 1], weight_above[lane] = weights()[k + 1];
    }
    const V gap = above - below, half = gap / 2;
    const Sums middle = evaluate(first, below, half);
    const V at_middle = 1 + middle.left + middle.right;

    // From here on t is the distance from the nearer pole, and f has the sign that makes it rise.
    const Mask<V> from_below = at_middle >= 0;
    const V origin = from_below ? below : above, sign = from_below ? splat<V>(1) : splat<V>(-1);
    V near = from_below ? weight_below : weight_above,
      far = from_below ? weight_above : weight_below;
    V low{}, high = half;
    V t = model_root(absolute(at_middle) + (near - far) / half, near, far, gap);
    t = (t > low) & (t < high) ? t : high;

    Mask<V> done{};
    for (int step = 0; step < kMostSteps && !all_lanes(done); ++step) {
      const Sums sums = evaluate(first, origin, sign * t);
      const V f = sign * (1 + sums.left + sums.right), rest = gap - t;
      low = f < 0 ? t : low, high = f < 0 ? high : t;
      // Each side's poles are lumped into the nearest, with the same value and slope.
      near = t * (from_below ? sums.left_slope : sums.right_slope);
      far = rest * (from_below ? sums.right_slope : sums.left_slope);
      const V guess = model_root(f + near - far, near * t, far * rest, gap);
      const Mask<V> inside = (guess >= low) & (guess <= high) & (guess > 0);

      // No pole is nearer than t, so the model errs by at most change^2 times the sum of |terms|.
      const V change = (guess - t) / t;
      const Mask<V> settled = (inside & (change * change <= eps / 4)) | (high - low <= eps * high) |
                              (absolute(f) <= eps * (1 + sums.right - sums.left));
      const Mask<V> trusted = step >= kFreeSteps && step % 2 ? inside & settled : inside;
      t = done ? t : trusted ? guess : settled ? t : (low + high) / 2;
      done |= settled;
    }
    store(origins() + first, origin);
    store(offsets() + first, sign * t);
  }

  // The z for which the roots are exact: z_j^2 = prod (x_k - d_j) / prod over k != j of (d_k -
  // d_j).
  void refit_z(int first) {
    const V pole = load<V>(poles() + first);
    V product = splat<V>(1);
    for (int k = 0; k < count_; ++k) {
      const V gap = poles()[k] - pole;
      product *= ((origins()[k] - pole) + offsets()[k]) / (gap == 0 ? splat<V>(1) : gap);
    }
    store(z() + first, copy_sign(square_root(absolute(product)), load<V>(z() + first)));
  }

  const int room_;
  const Buffer<R> memory_;
  int count_ = 0;
};

}  // namespace OPCHECK_TARGET
}  // namespace opcheck::eigh
