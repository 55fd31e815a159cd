def suppress(scores, ids):
    scores[:, ids] = -1e4
    return scores
