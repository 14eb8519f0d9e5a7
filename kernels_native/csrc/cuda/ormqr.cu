// ormqr and its gradient, one reflector after another: Y <- Y - sigma v (v^H Y).
//
// Since C M = (M^H C^H)^H, the product from the right is the one from the left on C^H. sigma is
// tau, or its conjugate where Q^H acts. The columns of Y are independent, so a team takes up to 32
// of them, and splits each column's inner product among its threads.
#include "cuda/teams.cuh"
#include "ormqr/arithmetic.h"

namespace opcheck::cuda {
namespace {

using opcheck::ormqr::add_projection;
using opcheck::ormqr::subtract_product;
using opcheck::ormqr::weigh;

template <class T>
struct Reflectors {
  View<const T> input, tau;
  Index order, count;
  bool left, adjoint;

  Reflectors(const Tensor& input_, const Tensor& tau_, bool left_, bool transpose)
      : input(input_),
        tau(tau_),
        order(input_.shape[1]),
        count(tau_.shape[1]),
        left(left_),
        adjoint(left_ == transpose) {}

  // Which reflector acts at this step.
  OPCHECK_DEVICE Index at(Index step) const { return adjoint ? step : count - 1 - step; }
  OPCHECK_DEVICE T sigma(Index b, Index j) const {
    return adjoint ? conjugate(tau(b, j)) : tau(b, j);
  }
  // For row >= j. The diagonal is not read.
  OPCHECK_DEVICE T v(Index b, Index row, Index j) const {
    return row == j ? from_real<T>(1) : input(b, row, j);
  }
  // From C to Y, and back.
  OPCHECK_DEVICE T oriented(T entry) const { return left ? entry : conjugate(entry); }
};

template <class T>
struct Apply {
  Reflectors<T> q;
  View<const T> other;
  View<T> out;
  Index width, tiles;
  int tile;  // Columns to a task: a power of two.

  OPCHECK_DEVICE void operator()(Team team, Index task, Real<T>* scratch) const {
    T* const partials = reinterpret_cast<T*>(scratch);
    T* const y = partials + team.size;
    const Index b = task / tiles, first_column = task % tiles * tile;
    // A thread owns the rows `part`, `part + parts`, ... of a column; a lone thread takes all.
    const int across = minimum(tile, team.size), parts = team.size / across;
    const int lane = team.rank % across, part = team.rank / across;
    for (int c = lane; c < tile; c += across) {
      // A thread beyond the last column has no rows, but still keeps the barriers.
      const Index column = first_column + c, rows = column < width ? q.order : 0;
      for (Index i = part; i < rows; i += parts) y[i * tile + c] = q.oriented(other(b, i, column));
      for (Index step = 0; step < q.count; ++step) {
        const Index j = q.at(step), first_row = j + ((part - j) & (parts - 1));
        T projection{};
        for (Index i = first_row; i < rows; i += parts) {
          projection = add_projection(projection, q.v(b, i, j), y[i * tile + c]);
        }
        if (parts > 1) {
          partials[team.rank] = projection;
          team.sync();
          projection = T{};
          for (int p = 0; p < parts; ++p) projection = projection + partials[p * across + lane];
          team.sync();
        }
        const T weight = weigh(q.sigma(b, j), projection);
        for (Index i = first_row; i < rows; i += parts) {
          y[i * tile + c] = subtract_product(y[i * tile + c], q.v(b, i, j), weight);
        }
      }
      for (Index i = part; i < rows; i += parts) out(b, i, column) = q.oriented(y[i * tile + c]);
    }
  }
};

// With a = v^H Y before a step and p = v^H G for the cotangent G after it:
//   d sigma = -p a^H,   d v = -(conj(sigma) G a^H + sigma Y p^H),   G <- G - conj(sigma) v p.
// The way forward keeps each a. Adding sigma v a back then restores Y, which needs no inverse and
// so holds for a singular reflector too.
template <class T>
struct Backward {
  Reflectors<T> q;
  View<const T> cotangent, other;
  View<T> grad_input, grad_tau, grad_other;
  Index width;

  OPCHECK_DEVICE T project(Index b, Index j, const T* matrix, Index column) const {
    T sum{};
    for (Index i = j; i < q.order; ++i) {
      sum = add_projection(sum, q.v(b, i, j), matrix[i * width + column]);
    }
    return sum;
  }

  OPCHECK_DEVICE void subtract(Index b, Index j, T weight, T* matrix, Index column) const {
    for (Index i = j; i < q.order; ++i) {
      T& entry = matrix[i * width + column];
      entry = subtract_product(entry, q.v(b, i, j), weight);
    }
  }

  // x y^H, for two rows.
  OPCHECK_DEVICE T dot(const T* x, const T* y) const {
    T sum{};
    for (Index c = 0; c < width; ++c) sum = add_projection(sum, y[c], x[c]);
    return sum;
  }

  OPCHECK_DEVICE void operator()(Team team, Index b, Real<T>* scratch) const {
    const Index entries = q.order * width;
    T* const y = reinterpret_cast<T*>(scratch);
    T *const g = y + entries, *const p = g + entries, *const tape = p + width;
    team.each(entries, [&](Index e) {
      y[e] = q.oriented(other(b, e / width, e % width));
      g[e] = q.oriented(cotangent(b, e / width, e % width));
    });
    team.each(width, [&](Index c) {
      for (Index step = 0; step < q.count; ++step) {
        const Index j = q.at(step);
        tape[j * width + c] = project(b, j, y, c);
        subtract(b, j, weigh(q.sigma(b, j), tape[j * width + c]), y, c);
      }
    });
    for (Index step = q.count - 1; step >= 0; --step) {
      const Index j = q.at(step);
      const T sigma = q.sigma(b, j);
      const T* const a = tape + j * width;
      team.each(width, [&](Index c) {
        subtract(b, j, -weigh(sigma, a[c]), y, c);
        p[c] = project(b, j, g, c);
      });
      team.each(q.order - j, [&](Index below) {
        const Index i = j + below;
        if (below == 0) {
          const T of_sigma = -dot(p, a);
          grad_tau(b, j) = q.adjoint ? conjugate(of_sigma) : of_sigma;
        } else {
          grad_input(b, i, j) =
              -(conjugate(sigma) * dot(g + i * width, a) + sigma * dot(y + i * width, p));
        }
      });
      team.each(width, [&](Index c) { subtract(b, j, weigh(conjugate(sigma), p[c]), g, c); });
    }
    team.each(entries, [&](Index e) { grad_other(b, e / width, e % width) = q.oriented(g[e]); });
  }
};

}  // namespace

void ormqr(const Queue& queue, const Tensor& input, const Tensor& tau, const Tensor& other,
           bool left, bool transpose, const Tensor& out) {
  const Index batch = other.shape[0], order = other.shape[1], width = other.shape[2];
  int tile = 1;
  while (tile < width && tile < kWarp) tile *= 2;
  const Index tiles = ceil_div(width, tile);
  visit_lapack_dtype(other.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    const Apply<T> task{{input, tau, left, transpose}, other, out, width, tiles, tile};
    const auto words = [&](int team) { return words_of<T>(team + order * tile); };
    launch_teams<Real<T>>(queue, batch * tiles, team_for(order * tile), words, task);
  });
}

void ormqr_backward(const Queue& queue, const Tensor& cotangent, const Tensor& input,
                    const Tensor& tau, const Tensor& other, bool left, bool transpose,
                    const Tensor& grad_input, const Tensor& grad_tau, const Tensor& grad_other) {
  const Index batch = other.shape[0], order = other.shape[1], width = other.shape[2];
  visit_lapack_dtype(other.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    const Backward<T> task{
        {input, tau, left, transpose}, cotangent, other, grad_input, grad_tau, grad_other, width};
    const auto words = [&](int) { return words_of<T>((2 * order + 1 + tau.shape[1]) * width); };
    launch_teams<Real<T>>(queue, batch, team_for(order * width), words, task);
  });
}

}  // namespace opcheck::cuda
