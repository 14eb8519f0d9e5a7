import numpy as np
import scipy
from scipy import special


def t(values, dtype="float32"):
    return np.array(values, dtype)
