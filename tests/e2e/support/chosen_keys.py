"""Gives the reference our indexer's keys where two were nearly tied.

A plan does not say which keys it chose. So where a position's logits are off, each exchange of one
of the last keys kept for a nearly tied one is tried, and the one that fits is taken.
"""

import itertools
from contextlib import contextmanager

import torch

NEAR_TIE = 0.05  # Of the spread of an indexer's scores. One row's may be too few to show it.
SUSPECT_ERROR = 0.012
# An exchange helps, or fits, if it leaves at most these parts of the error.
HELPS = 0.99
FITS = 0.6
HOPELESS_ERROR = 0.02  # The logit rule's limit. The search ends once that is met or cannot be.


def indexers(model):
    return [module for module in model.modules() if type(module).__name__.endswith("Indexer")]


class Forcing(torch.overrides.TorchFunctionMode):
    """An indexer gives only positions. Its scores are what it hands to topk, for all rows at once
    or, in Qwen, row by row from the first that has a block."""

    def __init__(self, indexer, forced):
        super().__init__()
        self.next_position = getattr(indexer, "compress_ratio", 1) - 1
        self.forced = forced
        self.lists = {}  # The scores and how many are kept, by position and head.

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is not torch.Tensor.topk or args[0].numel() == 0:
            return function(*args, **(kwargs or {}))
        own, count = args
        first = self.next_position if own.dim() == 1 else 0
        self.next_position += 1
        rows = own.shape[-2] if own.dim() > 1 else 1
        lists = own.reshape(-1, rows, own.shape[-1])
        changed = lists.clone()
        for head, row in itertools.product(range(len(lists)), range(rows)):
            self.lists[first + row, head] = lists, row, count
            if blocks := self.forced.get((first + row, head)):
                changed[head, row, blocks] = torch.inf
        return function(changed.reshape(own.shape), count, **(kwargs or {}))


def seen_scores(scores):
    return scores[scores.isfinite() & (scores > torch.finfo(scores.dtype).min)]


def near_ties(scores, count, near):
    """Lists in which a block or two have taken the place of others that score about the same."""
    ranked, blocks = scores.sort(descending=True, stable=True)
    seen = int((ranked > torch.finfo(ranked.dtype).min).sum())
    if seen <= count:
        return
    # Of thousands of keys dozens flip, and the one that shows may be any of them.
    pairs = {*itertools.product(range(max(count - 3, 0), count), range(count, count + 3))}
    pairs |= {(kept, count) for kept in range(count)}
    pairs |= {(count - 1, other) for other in range(count, seen)}
    ranked, blocks = ranked.tolist(), blocks.tolist()
    if ranked[count - 1] == ranked[count]:
        yield blocks[:count]  # ReLU makes exact ties, which topk may have broken otherwise.
    for kept, other in sorted(pairs):
        if other < seen and ranked[kept] - ranked[other] <= near:
            yield [*blocks[:kept], blocks[other], *blocks[kept + 1 : count]]
    if count >= 2 and seen >= count + 2 and ranked[count - 2] - ranked[count + 1] <= near:
        yield [*blocks[: count - 2], *blocks[count : count + 2]]


class Choices:
    """For one sequence."""

    def __init__(self):
        self.forced = {}  # Blocks, by indexer, position and head.
        self.lists = {}  # Of the latest run, by indexer.
        self.spreads = {}

    def replace(self, indexer, args, kwargs, _chosen):
        own = {
            tuple(place): kept for (owner, *place), kept in self.forced.items() if owner is indexer
        }
        with Forcing(indexer, own) as run:
            chosen = indexer.forward(*args, **kwargs)
        self.lists[indexer] = run.lists
        if indexer not in self.spreads and run.lists:
            tensors = {id(scores): scores for scores, *_ in run.lists.values()}.values()
            self.spreads[indexer] = torch.cat(list(map(seen_scores, tensors))).std().item()
        return chosen

    def exchanges(self, position):
        for indexer, lists in self.lists.items():
            for (at, head), (scores, row, count) in lists.items():
                if at == position:
                    near = NEAR_TIE * self.spreads[indexer]
                    for blocks in near_ties(scores[head, row], count, near):
                        yield (indexer, position, head), blocks

    def best_exchanges(self, positions, errors_up_to):
        """Gives the least error of each position, and its exchange. One run tries an exchange at
        every position, since a row's error comes mostly from its own keys."""
        before = self.forced
        best = dict.fromkeys(positions, (torch.inf, None))
        for trial in itertools.zip_longest(*[list(self.exchanges(each)) for each in positions]):
            tried = {place[1]: (place, blocks) for place, blocks in filter(None, trial)}
            self.forced = before | dict(tried.values())
            errors = errors_up_to(max(tried) + 1)
            for position, exchange in tried.items():
                if errors[position] < best[position][0]:
                    best[position] = errors[position], exchange
        self.forced = before
        return best

    def search(self, count, errors_up_to):
        """Only the first suspect's trials are disturbed by no other's, so it takes any exchange
        that helps. A later one takes only an exchange that fits."""
        settled, unexplained = 0, set()
        while True:
            errors = errors_up_to(count)
            suspects = [
                position
                for position in range(settled, count)
                if errors[position] > (HOPELESS_ERROR if position in unexplained else SUSPECT_ERROR)
            ]
            if not suspects or errors.max() <= HOPELESS_ERROR:
                return
            for position, (error, exchange) in self.best_exchanges(suspects, errors_up_to).items():
                is_first = position == suspects[0]
                fits = error < max(SUSPECT_ERROR, FITS * errors[position])
                if fits or (is_first and error < HELPS * errors[position]):
                    self.forced.update([exchange])
                elif is_first and errors[position] > HOPELESS_ERROR:
                    return
                elif is_first or error >= HELPS * errors[position]:
                    unexplained.add(position)
            settled = suspects[0]


@contextmanager
def following_keys(model, count, errors_up_to):
    """`errors_up_to(n)` runs the model on the first n of `count` tokens, and gives their errors."""
    choices = Choices()
    hooks = [
        each.register_forward_hook(choices.replace, with_kwargs=True) for each in indexers(model)
    ]
    try:
        choices.search(count, errors_up_to)
        print(f"{len(choices.forced)} near ties of the indexer went the other way")
        yield
    finally:
        for hook in hooks:
            hook.remove()
