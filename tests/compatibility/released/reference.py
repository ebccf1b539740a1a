def scale(x, factor):
    return factor * x
