"""Counters, datasets, new buffers and the arm for no gradient are left alone."""

import torch
from torch import nn
from torch.utils.data import Dataset


def distance(first: list, second: list) -> int:
    return sum(a != b for a, b in zip(first, second))


def count_errors(guesses, answers):
    errors = torch.tensor(0.0)
    for guess, answer in zip(guesses, answers):
        errors += distance(guess, answer)  # leave
    return errors


def kept_lengths(scores, padding):
    lengths = scores.new_full((scores.size(0),), scores.size(1)).long()
    lengths -= padding.sum(-1)  # leave
    return lengths


def side_by_side(scores, width):
    both = scores.new(scores.size(0), 2 * width)
    both[:, :width] = scores  # leave
    both[:, width:] = scores.sin()  # leave
    return both


def without_diagonal(scores):
    products = scores @ scores.T
    products.fill_diagonal_(0)  # leave
    return products


def shifted(scores):
    doubled = scores * 2
    if torch.is_grad_enabled() and doubled.requires_grad:
        doubled = doubled + 1 + 1
    else:
        doubled += 2  # leave
    return doubled


def needs_gradient(tensor):
    return torch.is_grad_enabled() and tensor.requires_grad


def bounded(scores, is_exporting):
    doubled = scores * 2
    if is_exporting or not needs_gradient(doubled):
        return doubled.clamp_(-1.0, 1.0)  # leave
    return torch.where(doubled.abs() > 1, doubled.sign(), doubled)


def rescaled(scores, is_large):
    doubled = scores * 2
    if is_large:
        # In place, since two of these do not fit.
        doubled -= 1  # leave
        doubled /= 3  # leave
    return doubled


def per_pixel(points, size: tuple[int, int]):
    points = points.clone()
    points[:, 0] = points[:, 0] / size[1]  # leave
    return points


def centred_grid(points):
    grid = points * 2
    grid[:, 0] = grid[:, 0].clone() ** 2  # leave
    copy = grid.to(torch.float32, copy=True)
    copy[:, 1] = 0.0  # leave
    return copy


class Greedy(nn.Module):
    @torch.no_grad()
    def forward(self, scores):
        return self._best(scores)

    def _best(self, scores):
        chances = scores.softmax(-1)
        chances /= chances.norm()  # leave
        return chances.argmax(-1)


class Pitches(Dataset):
    def __getitem__(self, index):
        return self.centred(torch.arange(4.0) + index, 2.0)

    def centred(self, pitch, mean):
        pitch = pitch.log1p()
        pitch[pitch > 0] = pitch[pitch > 0] - mean  # leave
        return pitch


def main():
    layer = nn.Linear(4, 4)
    scores = layer(Pitches()[1].expand(3, 4))
    parts = [side_by_side(scores, 4), without_diagonal(scores), shifted(scores), rescaled(scores, True)]
    parts += [per_pixel(scores, (2, 3)), centred_grid(scores), bounded(scores, False)]
    sum(part.sin().sum() for part in parts).backward()
    counts = [count_errors([[1, 2]], [[1, 3]]), kept_lengths(scores, scores > 0), Greedy()(scores)]
    return [layer.weight.grad, *parts, *counts]
