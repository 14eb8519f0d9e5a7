// eigh by Jacobi's method, and its gradient.
//
// Each round of a sweep rotates n/2 disjoint pairs of rows and columns at once, in the order of a
// round-robin tournament. The matrix is first scaled by a power of two so that its largest entry
// lies in [1/2, 1): then nothing overflows, and one absolute threshold serves every matrix.
#include <limits>

#include "cuda/teams.cuh"
#include "eigh/gradient.h"

namespace opcheck::cuda {
namespace {

using opcheck::eigh::imag_part;

constexpr int kMostSweeps = 60;

template <class T>
OPCHECK_DEVICE T scaled(T x, int exponent) {
  if constexpr (kIsComplex<T>) {
    return {std::ldexp(x.re, exponent), std::ldexp(x.im, exponent)};
  } else {
    return std::ldexp(x, exponent);
  }
}

// (p, q) <- (c p - conj(s) q, s p + c q). Written with 1 - c, a small rotation is a small
// correction, and thousands of them leave the vectors orthogonal.
template <class T>
struct Rotation {
  T s;
  Real<T> one_less_c, new_p, new_q;

  OPCHECK_DEVICE bool is_identity() const { return one_less_c < 0; }
  OPCHECK_DEVICE void apply(T sine, T& p, T& q) const {
    const T old = p;
    p = old - (one_less_c * old + conjugate(sine) * q);
    q = q + (sine * old - one_less_c * q);
  }
};

template <class T>
struct Jacobi {
  using R = Real<T>;
  static constexpr R kNegligible = std::numeric_limits<R>::epsilon() / 8;
  static constexpr R kLargest = std::numeric_limits<R>::max();

  View<const T> x;
  View<R> values;
  View<T> vectors;
  View<std::int32_t> status;
  Index n;
  bool lower, with_vectors;

  static Index words(Index n, bool with_vectors, int team) {
    return words_of<T>((with_vectors ? 2 : 1) * n * n) +
           (n + 1) / 2 * Index{sizeof(Rotation<T>) / sizeof(R)} + team;
  }

  OPCHECK_DEVICE T entry(Index b, Index row, Index col) const {
    if (row == col) return from_real<T>(real_part(x(b, row, col)));
    return (row > col) == lower ? x(b, row, col) : conjugate(x(b, col, row));
  }

  // The largest of the threads' values, for every thread.
  static OPCHECK_DEVICE R largest(Team team, R mine, R* slots) {
    slots[team.rank] = mine;
    team.sync();
    for (int i = 0; i < team.size; ++i) mine = maximum(mine, slots[i]);
    team.sync();
    return mine;
  }

  // Pair k of a round. With an odd n one partner is n, and that pair rests.
  OPCHECK_DEVICE bool pair(Index round, Index k, Index& p, Index& q) const {
    const Index circle = (n - 1) | 1;
    const Index ahead = round + k, behind = round - k;
    p = ahead < circle ? ahead : ahead - circle;
    q = k == 0 ? circle : behind >= 0 ? behind : behind + circle;
    return q < n;
  }

  static OPCHECK_DEVICE Rotation<T> annihilating(R pp, R qq, T pq) {
    const R size = square_root(abs_squared(pq));
    if (size <= kNegligible) return {T{}, -1, pp, qq};
    const R theta = (qq - pp) / (2 * size);
    const R t = copy_sign(R{1}, theta) / (absolute(theta) + square_root(theta * theta + 1));
    const R c = 1 / square_root(t * t + 1), s = t * c;
    return {pq * (s / size), s * s / (1 + c), pp - t * size, qq + t * size};
  }

  // Returns whether this thread rotated a pair.
  OPCHECK_DEVICE bool round(Team team, Index number, T* a, T* v, Rotation<T>* rotations) const {
    const Index pairs = (n + 1) / 2;
    bool rotated = false;
    Index p, q;
    team.each(pairs, [&](Index k) {
      rotations[k] = pair(number, k, p, q) ? annihilating(real_part(a[p * n + p]),
                                                          real_part(a[q * n + q]), a[p * n + q])
                                           : Rotation<T>{T{}, -1, 0, 0};
      rotated |= !rotations[k].is_identity();
    });
    team.each(pairs * n, [&](Index e) {
      const Index k = e % pairs, row = e / pairs;
      const Rotation<T> r = rotations[k];
      if (r.is_identity()) return;
      pair(number, k, p, q);
      r.apply(r.s, a[row * n + p], a[row * n + q]);
      if (with_vectors) r.apply(r.s, v[row * n + p], v[row * n + q]);
    });
    team.each(pairs * n, [&](Index e) {
      const Index k = e / n, col = e % n;
      const Rotation<T> r = rotations[k];
      if (r.is_identity()) return;
      pair(number, k, p, q);
      T &upper = a[p * n + col], &below = a[q * n + col];
      r.apply(conjugate(r.s), upper, below);
      // The pair's own 2 x 2 block is known in closed form, with less rounding.
      if (col == p || col == q) {
        upper = from_real<T>(col == p ? r.new_p : 0);
        below = from_real<T>(col == q ? r.new_q : 0);
      }
    });
    return rotated;
  }

  OPCHECK_DEVICE void operator()(Team team, Index b, R* scratch) const {
    R* const slots = scratch;
    T* const a = reinterpret_cast<T*>(slots + team.size);
    T* const v = a + n * n;
    auto* const rotations = reinterpret_cast<Rotation<T>*>(with_vectors ? v + n * n : v);

    R top = 0;
    team.each(n * n, [&](Index e) {
      a[e] = entry(b, e / n, e % n);
      if (with_vectors) v[e] = from_real<T>(e / n == e % n ? 1 : 0);
      const R re = absolute(real_part(a[e])), im = absolute(imag_part(a[e]));
      top = re <= kLargest && im <= kLargest ? maximum(top, maximum(re, im)) : R{HUGE_VALF};
    });
    top = largest(team, top, slots);
    if (top > kLargest) {
      if (team.rank == 0) status(b) = kNonFinite;
      return;
    }
    int exponent = 0;
    static_cast<void>(std::frexp(top, &exponent));
    team.each(n * n, [&](Index e) { a[e] = scaled(a[e], -exponent); });

    bool moving = true;
    for (int sweep = 0; moving && sweep < kMostSweeps; ++sweep) {
      bool rotated = false;
      for (Index r = 0; r < ((n - 1) | 1); ++r) rotated |= round(team, r, a, v, rotations);
      moving = largest(team, rotated ? 1 : 0, slots) > 0;
    }
    if (team.rank == 0) status(b) = moving ? kUnconverged : kFine;

    // An eigenvalue's place is the number of those that come before it.
    team.each(n, [&](Index j) {
      const R mine = real_part(a[j * n + j]);
      Index place = 0;
      for (Index i = 0; i < n; ++i) {
        const R theirs = real_part(a[i * n + i]);
        place += theirs < mine || (theirs == mine && i < j);
      }
      values(b, place) = scaled(mine, exponent);
      for (Index i = 0; with_vectors && i < n; ++i) vectors(b, i, place) = v[i * n + j];
    });
  }
};

// V K V^H, as eigh/gradient.h explains, with each entry of each product on a thread.
template <class T>
struct Gradient {
  using R = Real<T>;
  View<const R> w, grad_w;
  View<const T> v, grad_v;
  View<T> grad_x;
  View<std::int32_t> status;
  Index n;
  bool lower, through_vectors;

  template <class Term>
  OPCHECK_DEVICE T sum(Term term) const {
    T total{};
    for (Index k = 0; k < n; ++k) total = total + term(k);
    return total;
  }

  OPCHECK_DEVICE void operator()(Team team, Index b, R* scratch) const {
    // Both are column-major. M = V^H G comes first, and V K then takes its place.
    T *const m = reinterpret_cast<T*>(scratch), *const k = m + n * n;
    if (through_vectors) {
      team.each(n * n, [&](Index e) {
        m[e] = sum([&](Index r) { return conjugate(v(b, r, e % n)) * grad_v(b, r, e / n); });
      });
      if (team.rank == 0 && opcheck::eigh::depends_on_phase(n, m)) status(b) = kDependsOnPhase;
      team.each(n * n, [&](Index e) {
        const Index i = e % n, j = e / n;
        k[e] = i == j ? from_real<T>(grad_w(b, j))
                      : opcheck::eigh::over_gap(m[e] - conjugate(m[i * n + j]), w(b, j) - w(b, i));
      });
    }
    team.each(n * n, [&](Index e) {
      const Index i = e % n, j = e / n;
      m[e] = through_vectors ? sum([&](Index r) { return v(b, i, r) * k[j * n + r]; })
                             : v(b, i, j) * grad_w(b, j);
    });
    team.each(n * n, [&](Index e) {
      const Index i = e / n, j = e % n;
      const T entry = sum([&](Index r) { return m[r * n + i] * conjugate(v(b, j, r)); });
      grad_x(b, i, j) = opcheck::eigh::onto_triangle(entry, i, j, lower);
    });
  }
};

}  // namespace

void eigh(const Queue& queue, const Tensor& x, bool lower, const Tensor& values,
          const Tensor* vectors, const Tensor& status) {
  const Index n = x.shape[1];
  if (n == 0) return;
  visit_lapack_dtype(x.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    const Jacobi<T> task{x, values, vectors ? *vectors : Tensor{}, status, n, lower, !!vectors};
    const auto words = [&](int team) { return Jacobi<T>::words(n, vectors, team); };
    launch_teams<Real<T>>(queue, x.shape[0], team_for(n * n), words, task);
  });
}

void eigh_backward(const Queue& queue, const Tensor& values, const Tensor& vectors,
                   const Tensor& grad_values, const Tensor* grad_vectors, bool lower,
                   const Tensor& grad_x, const Tensor& status) {
  const Index n = vectors.shape[1];
  visit_lapack_dtype(vectors.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    const Gradient<T> task{
        values, grad_values, vectors,       grad_vectors ? *grad_vectors : Tensor{}, grad_x, status,
        n,      lower,       !!grad_vectors};
    const auto words = [&](int) { return words_of<T>(2 * n * n); };
    launch_teams<Real<T>>(queue, vectors.shape[0], team_for(n * n), words, task);
  });
}

}  // namespace opcheck::cuda
