def split_stats(h, n):
    mu, log_std = h.split(n, dim=-1)
    return dict(mu=mu, log_std=log_std)
