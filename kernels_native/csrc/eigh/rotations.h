// The rotations of the QR algorithm, kept until it ends and then applied to a few vectors at a
// time.
//
// An eigenvector is R_1 R_2 ... R_m times a column of the identity. Taken from the last to the
// first, the sweeps that came after a value had split off miss its column, which spares a third of
// the work. The vectors stay in the first-level cache, however large the matrices are.
#pragma once

#include <vector>

#include "eigh/tridiagonal.h"
#include "ormqr/arithmetic.h"

namespace opcheck::eigh {
inline namespace OPCHECK_TARGET {

// The rows that a sweep covers; `last` is 0 if there are none.
struct Rows {
  int first, last;
};

template <class V>
class Rotations {
 public:
  struct Rotation {
    Rotation() {}  // Leaves new storage as it is.
    V c, s;
  };

  // Makes room for what a random matrix of order n needs.
  void clear(int n) {
    sweeps_.clear(), sweeps_.reserve(4 * n);
    used_ = 0;
    make_room(3 * n * n / 2 + 4 * n);
  }

  // Room for the rotations of rows i and i + 1 at index i, up to `end`. Only those in `rows` count.
  OPCHECK_INLINE Rotation* add_sweep(Rows rows, int end) {
    make_room(used_ + end);
    Rotation* const room = rotations_.data() + used_;
    if (rows.last > 0) sweeps_.push_back({used_, rows});
    used_ += rows.last;
    return room;
  }

  // Multiplies vectors that are zero above row `top`. Entry i of vector c is panel[i * kPanel + c].
  // P is V; or, if that is a number, a register whose lanes are all vectors of the one matrix.
  template <class P>
  OPCHECK_INLINE void apply(int top, P* panel) const {
    for (auto sweep = sweeps_.rbegin(); sweep != sweeps_.rend(); ++sweep) {
      const auto [first, last] = sweep->rows;
      if (last < top) continue;
      top = minimum(top, first);
      const Rotation* const rotations = rotations_.data() + sweep->start;
      P carried[kPanel];
      OPCHECK_UNROLL
      for (int k = 0; k < kPanel; ++k) carried[k] = panel[last * kPanel + k];
      for (Index i = last - 1; i >= first; --i) {
        const P c = ormqr::broadcast<P>(rotations[i].c), s = ormqr::broadcast<P>(rotations[i].s);
        OPCHECK_UNROLL
        for (int k = 0; k < kPanel; ++k) {
          const P above = panel[i * kPanel + k];
          panel[(i + 1) * kPanel + k] = mul_add(c, carried[k], s * above);
          carried[k] = ormqr::subtract_product(c * above, s, carried[k]);
        }
      }
      OPCHECK_UNROLL
      for (int k = 0; k < kPanel; ++k) panel[first * kPanel + k] = carried[k];
    }
  }

  // Fills the panel with the vectors from `first` on. Those past the last are zero.
  template <class P>
  OPCHECK_INLINE void find_vectors(int n, int first, P* panel) const {
    constexpr int kEach = kWidth<P> / kWidth<V>;
    P columns = splat<P>(first);
    if constexpr (kEach > 1) {
      for (int lane = 0; lane < kEach; ++lane) columns[lane] += lane;
    }
    for (int i = 0; i < n; ++i, columns -= 1) {
      OPCHECK_UNROLL
      for (int k = 0; k < kPanel; ++k) {
        panel[i * kPanel + k] = columns == Lane<P>(-k * kEach) ? splat<P>(1) : P{};
      }
    }
    apply(first, panel);
  }

 private:
  struct Sweep {
    int start;
    Rows rows;
  };

  OPCHECK_INLINE void make_room(std::size_t count) {
    if (count > rotations_.size()) rotations_.resize(count + rotations_.size());
  }

  std::vector<Rotation> rotations_;
  std::vector<Sweep> sweeps_;
  int used_ = 0;
};

}  // namespace OPCHECK_TARGET
}  // namespace opcheck::eigh
