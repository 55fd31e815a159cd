def _scale(x):
    x *= 2.0
    return x.tanh()
