// The QR algorithm with Wilkinson's shift, on a real tridiagonal matrix scaled to about 1, of
// order 64 at most.
//
// V is a number, or a register with one matrix in each lane. Each lane works on its own lowest
// block that has not split, and is rotated by the identity elsewhere. So it takes the steps that it
// would take alone, and gets the same bits, but for the sign of a zero in a vector.
#pragma once

#include <bit>

#include "eigh/rotations.h"
#include "eigh/tridiagonal.h"

namespace opcheck::eigh {
inline namespace OPCHECK_TARGET {

// LAPACK's limit. A random matrix takes about two sweeps for each eigenvalue.
inline constexpr int kSweepsPerEigenvalue = 30;

template <class V>
struct Tridiagonal {
  V *d, *e;                 // The diagonal and the subdiagonal.
  V* coupling;              // Scratch: e inside the block that is being swept, and zero outside.
  Rotations<V>* rotations;  // Null if no vectors are wanted.
};

// One step T - shift = Q R, T = R Q + shift. Each rotation is made from a pivot of T - shift and an
// entry of e, which is not negligible; chasing a bulge instead could underflow.
template <class V>
class Sweep {
 public:
  // Zeroes the negligible entries of e above row `end`, finds each lane's block, and returns the
  // rows that cover the blocks.
  OPCHECK_INLINE Rows plan(const Tridiagonal<V>& t, int end) {
    std::uint64_t needed = 0;  // A bit for each row.
    constexpr Lane<V> half_eps = Limits<V>::kEps / 2;
    V *const d = t.d, *const e = t.e;
    Mask<V> reached{}, passed{};
    V corner{}, above{}, corner_square = splat<V>(1);
    for (int i = end - 1; i >= 0; --i) {
      // Comparing with the neighbours, not the norm, spares a graded matrix's small eigenvalues.
      const V threshold = mul_add(absolute(d[i] * d[i + 1]), splat<V>(half_eps * half_eps),
                                  splat<V>(Limits<V>::kNegligibleSquare));
      const V entry = e[i], square = entry * entry;
      const Mask<V> coupled = square > threshold;
      passed |= reached & !coupled;
      const Mask<V> inside = coupled & !passed, at_corner = coupled & !reached;
      reached |= coupled;
      corner = at_corner ? d[i + 1] : corner;
      above = at_corner ? d[i] : above;
      corner_square = at_corner ? square : corner_square;
      e[i] = coupled ? entry : V{};
      t.coupling[i] = inside ? entry : V{};
      needed = 2 * needed + any_lane(inside);
    }
    corner_ = corner, half_gap_ = (above - corner) / 2, corner_square_ = corner_square;
    return {std::countr_zero(needed), static_cast<int>(std::bit_width(needed))};
  }

  // Finds the shift.
  OPCHECK_INLINE void start(const Tridiagonal<V>& t, int first) {
    const V radius = square_root(mul_add(half_gap_, half_gap_, corner_square_));
    excess_ = corner_square_ / (half_gap_ + copy_sign(radius, half_gap_));
    c_ = splat<V>(1);
    s_ = V{};
    pivot_ = pending_ = shifted(t.d[first]);
  }

  // The first part of step i, apart so that other work can follow while the square root runs.
  OPCHECK_INLINE void find_radius(const Tridiagonal<V>& t, int i) {
    const V entry = t.coupling[i];
    radius_ = square_root(mul_add(pivot_, pivot_, entry != 0 ? entry * entry : splat<V>(1)));
  }

  // Rotates rows and columns i and i + 1 of T.
  OPCHECK_INLINE void step(const Tridiagonal<V>& t, int i, bool is_first) {
    const V one = splat<V>(1), entry = t.coupling[i], here = t.d[i], below = t.d[i + 1];
    const Mask<V> inside = entry != 0, was_inside = s_ != 0;
    const V radius = radius_;
    if (!is_first) t.e[i - 1] = was_inside ? s_ * (inside ? radius : pivot_) : t.e[i - 1];
    const V c = inside ? pivot_ / radius : one, s = entry / radius;
    const V pivot = mul_add(c, shifted(below), s * -(c_ * entry)), pending = c * pivot;
    t.d[i] = inside ? below + (pending_ - pending) : was_inside ? unshifted(pending_) : here;
    c_ = c;
    s_ = s;
    pivot_ = pivot;
    pending_ = pending;
  }

  OPCHECK_INLINE void record(typename Rotations<V>::Rotation& to) const { to.c = c_, to.s = s_; }

  OPCHECK_INLINE void finish(const Tridiagonal<V>& t, int last) const {
    t.e[last - 1] = s_ != 0 ? s_ * pivot_ : t.e[last - 1];
    t.d[last] = s_ != 0 ? unshifted(pending_) : t.d[last];
  }

 private:
  // The shift is corner_ - excess_. The sum is never formed: in a cluster it would round to
  // corner_, and the sweeps would make no progress.
  OPCHECK_INLINE V shifted(V x) const { return (x - corner_) + excess_; }
  OPCHECK_INLINE V unshifted(V x) const { return corner_ + (x - excess_); }

  V corner_, half_gap_, corner_square_;  // Of the block's last two rows.
  V excess_;
  V c_, s_;  // The last rotation. Its sine is zero only outside the block.
  V pivot_, radius_;
  V pending_;  // The next entry of d, shifted, after the rotations so far.
};

// Leaves the eigenvalues in d, in no order. In a lane that has not converged some entry of e is not
// zero.
//
// Each rotation waits for a square root and a division in the one before. So kCount problems
// advance together, and fill each other's waits.
template <int kCount, class V>
void diagonalise(int n, const Tridiagonal<V>* given) {
  Tridiagonal<V> problems[kCount];
  Sweep<V> sweeps[kCount];
  typename Rotations<V>::Rotation* records[kCount] = {};
  const bool with_vectors = given->rotations;
  OPCHECK_UNROLL
  for (int k = 0; k < kCount; ++k) {
    problems[k] = given[k];
    if (with_vectors) problems[k].rotations->clear(n);
  }
  Rows own[kCount];
  for (Rows& rows : own) rows.last = n - 1;
  for (int done = 0;; ++done) {
    Rows rows{n, 0};
    OPCHECK_UNROLL
    for (int k = 0; k < kCount; ++k) {
      own[k] = sweeps[k].plan(problems[k], own[k].last);
      rows = {minimum(rows.first, own[k].first), maximum(rows.last, own[k].last)};
    }
    if (rows.last == 0 || done == kSweepsPerEigenvalue * n) return;
    OPCHECK_UNROLL
    for (int k = 0; k < kCount; ++k) sweeps[k].start(problems[k], rows.first);
    OPCHECK_UNROLL
    for (int k = 0; k < kCount; ++k) {
      if (with_vectors) records[k] = problems[k].rotations->add_sweep(own[k], rows.last);
    }
    for (int i = rows.first; i < rows.last; ++i) {
      OPCHECK_UNROLL
      for (int k = 0; k < kCount; ++k) sweeps[k].find_radius(problems[k], i);
      OPCHECK_UNROLL
      for (int k = 0; k < kCount; ++k) {
        sweeps[k].step(problems[k], i, i == rows.first);
        if (with_vectors) sweeps[k].record(records[k][i]);
      }
    }
    OPCHECK_UNROLL
    for (int k = 0; k < kCount; ++k) sweeps[k].finish(problems[k], rows.last);
  }
}

}  // namespace OPCHECK_TARGET
}  // namespace opcheck::eigh
