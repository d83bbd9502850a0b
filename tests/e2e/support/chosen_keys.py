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


class ScoreSpy(torch.overrides.TorchFunctionMode):
    """An indexer gives only positions. Its scores are what it hands to topk."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.Tensor.topk:
            self.scores = args[0][0]
        return function(*args, **(kwargs or {}))


class Choices:
    """For one sequence."""

    def __init__(self):
        self.forced = {}  # Keys, by indexer and position.
        self.scores = {}  # Of the latest run, by indexer.

    def replace(self, indexer, args, kwargs, chosen):
        with ScoreSpy() as spy:
            indexer.forward(*args, **kwargs)
        self.scores[indexer] = spy.scores
        for (owner, position), keys in self.forced.items():
            if owner is indexer and position < chosen.shape[1]:
                chosen[0, position] = keys
        return chosen

    def exchanges(self, position):
        for indexer, scores in list(self.scores.items()):
            count, seen = indexer.index_topk, scores[position, : position + 1]
            ranked, keys = seen.sort(descending=True)
            # Of thousands of keys dozens flip, and the one that shows may be any of them.
            pairs = {*itertools.product(range(count - 3, count), range(count, count + 3))}
            pairs |= {(kept, count) for kept in range(count)}
            pairs |= {(count - 1, other) for other in range(count, len(seen))}
            ranked, near = ranked.tolist(), NEAR_TIE * seen.std(correction=0).item()
            for kept, other in sorted(pairs):
                if other < len(seen) and ranked[kept] - ranked[other] <= near:
                    changed = keys[:count].clone()
                    changed[kept] = keys[other]
                    yield (indexer, position), changed

    def improve(self, position, errors_up_to):
        """Takes the best exchange at this position, and says whether there was a better one."""
        best_error, best = errors_up_to(position + 1)[position], self.forced
        before = self.forced
        for place, keys in list(self.exchanges(position)):
            self.forced = before | {place: keys}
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
