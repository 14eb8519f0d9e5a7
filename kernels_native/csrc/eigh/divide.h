// Divide and conquer on one real tridiagonal matrix, scaled to about 1.
//
// Method. Taking a matrix of rank one out at a subdiagonal entry cuts the matrix in two. It is cut
// into pieces of order 16 or less, which the QR algorithm takes one to a lane. Neighbours are then
// merged: secular.h diagonalises their eigenvalues plus that rank one, and a matrix product gives
// the new vectors. A vector that the rank one barely moves is deflated: it stays as it is.
#pragma once

#include <algorithm>
#include <cmath>

#include "common/buffer.h"
#include "eigh/qr.h"
#include "eigh/secular.h"

namespace opcheck::eigh {
inline namespace OPCHECK_TARGET {

// Lists the places of the values, from the least to the greatest. Counting needs no branch, where a
// comparison sort would mispredict half of its own.
template <class R>
void sort_places(int size, const R* values, int* order) {
  using V = Vec<R>;
  constexpr int kStep = kLanes<R>;

  for (int first = 0; first < size; first += kStep) {
    V own;
    Mask<V> place, rank{};
    for (int lane = 0; lane < kStep; ++lane) {
      own[lane] = values[std::min(first + lane, size - 1)], place[lane] = first + lane;
    }
    const int after = std::min(first + kStep, size);
    for (int i = 0; i < first; ++i) rank -= values[i] <= own;
    for (int i = first; i < after; ++i) {
      rank -= (values[i] < own) | ((values[i] == own) & (i < place));
    }
    for (int i = after; i < size; ++i) rank -= values[i] < own;
    for (int j = first; j < after; ++j) order[rank[j - first]] = j;
  }
}

template <class R>
class DivideAndConquer {
  using V = Vec<R>;
  static constexpr int kStep = kLanes<R>, kPacks = Secular<R>::kPacks;
  static constexpr int kMostInPiece = 16, kTileRows = 4;

 public:
  // The order is more than kMostInPiece. Without vectors, only the rows that merges read are kept.
  DivideAndConquer(int n, bool with_vectors)
      : n_(n),
        stride_((ceil_div(n + kPacks * kStep, kStep) | 1) * kStep),
        with_vectors_(with_vectors),
        matrices_(2 * n * stride_),
        reals_(2 * n),
        indices_(5 * n),
        packs_(std::max(kMostInPiece * (kPanel + 3), kPacks * n)),
        secular_(n) {
    std::fill_n(matrices_.data(), 2 * n * stride_, R{0});
    while (pieces_ * kMostInPiece < n) pieces_ *= 2;
  }

  // Overwrites d with the eigenvalues, in no order. Returns whether they converged.
  bool solve(R* d, const R* e) {
    q_ = matrices_.data(), next_ = q_ + n_ * stride_;
    for (int piece = 1; piece < pieces_; ++piece) {
      const int cut = start(piece);
      d[cut - 1] -= absolute(e[cut - 1]), d[cut] -= absolute(e[cut - 1]);
    }
    for (int piece = 0; piece < pieces_; piece += kStep) {
      if (!solve_pieces(piece, d, e)) return false;
    }
    for (int span = 1; span < pieces_; span *= 2) {
      for (int piece = 0; piece < pieces_; piece += 2 * span) {
        const int first = start(piece), cut = start(piece + span);
        merge({first, cut - first, start(piece + 2 * span) - first}, d + first, e[cut - 1]);
      }
      std::swap(q_, next_);
    }
    return true;
  }

  // Entry j of this row belongs to the vector of d[j].
  const R* vectors(int row) const { return q_ + row * stride_; }

 private:
  // A square on the diagonal, whose first `upper` rows and columns are one half.
  struct Block {
    int first, upper, size;
  };
  enum Halves { kUpper = 1, kLower = 2 };

  int start(int piece) const { return piece * n_ / pieces_; }
  R* corner(R* matrix, int first) const { return matrix + first * (stride_ + 1); }

  bool solve_pieces(int first_piece, R* d, const R* e) {
    const int order = ceil_div(n_, pieces_), count = std::min(kStep, pieces_ - first_piece);
    V* const memory = packs_.data();
    const Tridiagonal<V> t{memory, memory + order, memory + 2 * order, &rotations_};
    V* const panel = memory + 3 * order;
    // A shorter piece ends in a row of zeros, which no rotation touches.
    std::fill_n(memory, 2 * order, V{});
    for (int lane = 0; lane < count; ++lane) {
      const int first = start(first_piece + lane), size = start(first_piece + lane + 1) - first;
      for (int i = 0; i < size; ++i) t.d[i][lane] = d[first + i];
      for (int i = 0; i + 1 < size; ++i) t.e[i][lane] = e[first + i];
    }
    diagonalise<1>(order, &t);
    for (int left = 0; left < order; left += kPanel) {
      rotations_.find_vectors(order, left, panel);
      for (int lane = 0; lane < count; ++lane) {
        const int first = start(first_piece + lane), size = start(first_piece + lane + 1) - first;
        R* const q = corner(q_, first);
        for (int j = left; j < std::min(left + kPanel, size); ++j) {
          d[first + j] = t.d[j][lane];
          for (int i = 0; i < size; ++i) q[i * stride_ + j] = panel[i * kPanel + j - left][lane];
        }
      }
    }
    return std::none_of(t.e, t.e + order, [](V entry) { return any_lane(entry != 0); });
  }

  void merge(const Block block, R* d, R coupling) {
    R *const q = corner(q_, block.first), *const out = corner(next_, block.first);
    R *const z = reals_.data(), *const values = z + n_;
    int *const order = indices_.data(), *const halves = order + n_, *const kept = halves + n_;
    R largest = std::max(2 * absolute(coupling), Limits<R>::kTiny);
    for (int j = 0; j < block.size; ++j) {
      const bool upper = j < block.upper;
      const R entry = q[(block.upper - upper) * stride_ + j];
      z[j] = upper || coupling >= 0 ? entry : -entry;
      halves[j] = upper ? kUpper : kLower;
      largest = std::max(largest, absolute(d[j]));
    }
    for (int i = 0; i < block.size; ++i) {
      R* const row = q + i * stride_;
      i < block.upper ? std::fill(row + block.upper, row + block.size, R{0})
                      : std::fill(row, row + block.upper, R{0});
    }
    const R scale = power_of_two_below(largest), inverse = 1 / scale;
    const R rho = absolute(coupling) * inverse;
    for (int j = 0; j < block.size; ++j) values[j] = d[j] * inverse;
    sort_places(block.size, values, order);

    const int count = deflate(block, rho, values, z, order, halves, kept);
    if (count > 0) {
      for (int k = 0; k < count; ++k) {
        secular_.poles()[k] = values[kept[k]], secular_.z()[k] = z[kept[k]];
      }
      secular_.solve(count, rho);
      multiply(block, count, kept, halves);
    }
    for (int k = 0; k < count; ++k) d[k] = secular_.root(k) * scale;
    for (int k = count; k < block.size; ++k) d[k] = values[kept[k]] * scale;
    for (int i = 0; i < block.size; i += with_vectors_ ? 1 : block.size - 1) {
      for (int k = count; k < block.size; ++k) out[i * stride_ + k] = q[i * stride_ + kept[k]];
    }
  }

  // Lists the columns that the rank one moves, in ascending order, and after them the deflated
  // ones. Returns how many it moves.
  int deflate(const Block block, R rho, R* values, R* z, const int* order, int* halves, int* kept) {
    constexpr R tolerance = Limits<R>::kEps;
    R* const q = corner(q_, block.first);
    int count = 0, end = block.size;
    for (int k = 0; k < block.size; ++k) {
      const int j = order[k];
      if (2 * rho * absolute(z[j]) <= tolerance) {
        kept[--end] = j;
        continue;
      }
      if (count > 0) {
        // Between close values, a rotation moves all of z to one column and couples them little.
        const int last = kept[count - 1];
        const R gap = values[j] - values[last], square = z[j] * z[j] + z[last] * z[last];
        if (gap * absolute(z[j] * z[last]) <= tolerance * square) {
          const R radius = std::sqrt(square), c = z[j] / radius, s = -z[last] / radius;
          for (R* row = q; row != q + block.size * stride_; row += stride_) {
            const R left = row[last], right = row[j];
            row[last] = c * left + s * right, row[j] = c * right - s * left;
          }
          values[j] = std::max(values[last], values[j] - gap * s * s);
          values[last] += gap * s * s;
          z[j] = radius, halves[j] |= halves[last];
          kept[--end] = last, --count;
        }
      }
      kept[count++] = j;
    }
    return count;
  }

  // Each half of the rows is zero in most of the other half's columns, which are left out.
  void multiply(const Block block, int count, const int* kept, const int* halves) {
    int* const terms[]{&indices_[3 * n_], &indices_[4 * n_]};
    int lengths[2] = {};
    for (int k = 0; k < count; ++k) {
      for (int half = 0; half < 2; ++half) {
        terms[half][lengths[half]] = k;
        lengths[half] += halves[kept[k]] >> half & 1;
      }
    }
    const R* const q = corner(q_, block.first);
    for (int first = 0; first < count; first += kPacks * kStep) {
      secular_.find_vectors(first, packs_.data());
      for (int half = 0; half < 2; ++half) {
        const int last = (half ? block.size : block.upper) - kTileRows;
        const int top = !half ? 0 : with_vectors_ ? block.upper : last;
        const int bottom = half || with_vectors_ ? last : 0;
        for (int next = top; next < bottom + kTileRows; next += kTileRows) {
          const int row = std::min(next, bottom);  // The last tile may overlap.
          multiply_tile(q + row * stride_, kept, terms[half], lengths[half],
                        corner(next_, block.first) + row * stride_ + first);
        }
      }
    }
  }

  OPCHECK_INLINE void multiply_tile(const R* rows, const int* columns, const int* terms, int length,
                                    R* out) const {
    const Index stride = stride_;
    V sums[kTileRows][kPacks] = {};
    for (int term = 0; term < length; ++term) {
      const V* const factors = packs_.data() + terms[term] * kPacks;
      const R* const column = rows + columns[terms[term]];
      OPCHECK_UNROLL
      for (int i = 0; i < kTileRows * kPacks; ++i) {
        V& sum = sums[i / kPacks][i % kPacks];
        sum = mul_add(splat<V>(column[i / kPacks * stride]), factors[i % kPacks], sum);
      }
    }
    OPCHECK_UNROLL
    for (int i = 0; i < kTileRows * kPacks; ++i) {
      store(out + i / kPacks * stride + i % kPacks * kStep, sums[i / kPacks][i % kPacks]);
    }
  }

  const int n_, stride_;
  const bool with_vectors_;
  int pieces_ = 2;
  const Buffer<R> matrices_, reals_;
  const Buffer<int> indices_;
  const Buffer<V> packs_;
  Rotations<V> rotations_;
  Secular<R> secular_;
  R *q_, *next_;  // The vectors of each block so far, row-major; and room for the next merges.
};

}  // namespace OPCHECK_TARGET
}  // namespace opcheck::eigh
