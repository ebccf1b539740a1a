import numpy as np


def stencil(heat, rate):
    heat = heat.astype(np.float64)
    around = heat[1:-1, :-2] + heat[1:-1, 2:] + heat[:-2, 1:-1] + heat[2:, 1:-1]
    heat[1:-1, 1:-1] += rate * (around - 4 * heat[1:-1, 1:-1])
    return heat
