import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special

jax.config.update("jax_enable_x64", True)


def t(values, dtype="float32"):
    return jnp.array(values, dtype)


def grad(f, x, *others, cotangent=1):
    """The gradient of x, with the same cotangent on each entry of the result."""
    y, pull = jax.vjp(lambda x: f(x, *others), x)
    return pull(jnp.ones_like(y) * cotangent)[0]


static = jax.jit
