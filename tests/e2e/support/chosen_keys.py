"""Gives the reference our indexer's keys where two were nearly tied.

A plan does not say which keys it chose. So where a position's logits are off, each exchange of one
of the last keys kept for a nearly tied one is tried, and the one that fits is taken.
"""

import itertools
from contextlib import contextmanager

import torch

NEAR_TIE = 0.05  # Of the spread of a row's scores.
SUSPECT_ERROR = 0.012
HOPELESS_ERROR = 0.02  # The logit rule has then failed, and searching on would only take long.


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


def near_ties(scores, count):
    """Lists in which a block or two have taken the place of others that score about the same."""
    ranked, blocks = scores.sort(descending=True, stable=True)
    seen = int((ranked > torch.finfo(ranked.dtype).min).sum())
    if seen <= count:
        return
    near = NEAR_TIE * ranked[:seen][ranked[:seen].isfinite()].std(correction=0).item()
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

    def replace(self, indexer, args, kwargs, _chosen):
        own = {
            tuple(place): kept for (owner, *place), kept in self.forced.items() if owner is indexer
        }
        with Forcing(indexer, own) as run:
            chosen = indexer.forward(*args, **kwargs)
        self.lists[indexer] = run.lists
        return chosen

    def exchanges(self, position):
        for indexer, lists in self.lists.items():
            for (at, head), (scores, row, count) in lists.items():
                if at == position:
                    for blocks in near_ties(scores[head, row], count):
                        yield (indexer, position, head), blocks

    def improve(self, position, errors_up_to):
        """Takes the best exchange at this position, and says whether there was a better one."""
        best_error, best = errors_up_to(position + 1)[position], self.forced
        before = self.forced
        for place, blocks in list(self.exchanges(position)):
            self.forced = before | {place: blocks}
            if (error := errors_up_to(position + 1)[position]) < best_error:
                best_error, best = error, self.forced
        self.forced = best
        return best is not before

    def search(self, count, errors_up_to):
        errors = errors_up_to(count)
        for position in range(count):
            while errors[position] > SUSPECT_ERROR and self.improve(position, errors_up_to):
                errors = errors_up_to(count)
            if errors[position] > HOPELESS_ERROR:
                return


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
