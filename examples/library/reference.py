def transpose(x, alpha):
    return alpha * x.T
