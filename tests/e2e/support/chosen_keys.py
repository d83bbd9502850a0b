"""Gives the reference our indexer's keys where two were nearly tied.

A plan does not say which keys it chose. So where a position's logits are off, each exchange of one
of the last keys kept for a nearly tied one is tried, and the one that fits is taken.
"""

import itertools
from contextlib import contextmanager

import numpy
import torch

NEAR_TIE = 0.05  # Of the spread of a row's scores.
FEW_SCORES = 8  # A row with fewer cannot show its spread, and gets that of a typical row.
SUSPECT_ERROR = 0.012
# An exchange helps, or fits, if it leaves at most these parts of the error.
HELPS = 0.99
FITS = 0.9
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


def is_seen(scores):
    return scores.isfinite() & (scores > torch.finfo(scores.dtype).min)


def typical_spread(lists):
    """The standard deviation of all scores from their own row's mean."""
    squares = freedom = 0
    for scores in {id(scores): scores for scores, *_ in lists.values()}.values():
        seen = scores.where(is_seen(scores), torch.nan)
        squares += (seen - seen.nanmean(-1, keepdim=True)).square().nansum().item()
        freedom += (is_seen(scores).sum(-1) - 1).clamp(min=0).sum().item()
    return (squares / max(freedom, 1)) ** 0.5


class KeyList:
    """One row's scores, of which it keeps `count`."""

    def __init__(self, scores, count, usual_spread):
        scores = scores.cpu()
        own = scores[is_seen(scores)]
        self.near = NEAR_TIE * (
            own.std(correction=0).item() if len(own) >= FEW_SCORES else usual_spread
        )
        self.count = count
        self.scores = scores.double().numpy()
        seen = int((scores > torch.finfo(scores.dtype).min).sum())
        self.ranked = scores.argsort(descending=True, stable=True)[:seen].numpy()

    def split(self, blocks):
        """Gives those and all others, each from the best down."""
        is_chosen = numpy.isin(self.ranked, blocks, kind="table")
        return self.ranked[is_chosen], self.ranked[~is_chosen]

    def gap(self, blocks):
        """How much better the best block that they pass over is than the worst of them."""
        kept, others = self.split(blocks)
        return self.scores[others[0]].item() - self.scores[kept[-1]].item()

    def near_ties(self, blocks):
        """Lists in which a block or two have taken the place of some of these, or of the best.
        Each comes after its gap, as a part of the widest that is a near tie."""
        if len(self.ranked) <= self.count:
            return []
        kept, others = map(numpy.ndarray.tolist, self.split(blocks or self.ranked[: self.count]))
        scores = self.scores.tolist()
        # Of thousands of keys dozens flip, and the one that shows may be any of them.
        pairs = {*itertools.product(kept[-3:], others[:3])}
        pairs |= {(old, others[0]) for old in kept} | {(kept[-1], new) for new in others}
        lists = [
            [*{*kept, new} - {old}]
            for old, new in sorted(pairs)
            if scores[old] - scores[new] <= self.near
        ]
        if min(len(kept), len(others)) >= 2:
            lists.append(kept[:-2] + others[:2])
        if scores[kept[-1]] == scores[others[0]]:
            lists.append(kept)  # ReLU makes exact ties, which topk may have broken otherwise.
        gaps = [(self.gap(each), sorted(each)) for each in lists]
        return [(gap / (self.near or 1), each) for gap, each in gaps if gap <= self.near]

    def is_near_tie(self, blocks):
        return self.gap(blocks) <= self.near


class Choices:
    """For one sequence."""

    def __init__(self):
        self.forced = {}  # Blocks, by indexer, position and head.
        self.lists = {}  # Of the latest run, by indexer.
        self.spreads = {}
        self.taken = []  # No exchange is taken twice, so the search ends.

    def replace(self, indexer, args, kwargs, _chosen):
        own = {
            tuple(place): kept for (owner, *place), kept in self.forced.items() if owner is indexer
        }
        with Forcing(indexer, own) as run:
            chosen = indexer.forward(*args, **kwargs)
        self.lists[indexer] = run.lists
        if indexer not in self.spreads:
            self.spreads[indexer] = typical_spread(run.lists)
        return chosen

    def list_at(self, place):
        indexer, position, head = place
        scores, row, count = self.lists[indexer][position, head]
        return KeyList(scores[head, row], count, self.spreads[indexer])

    def untaken_exchanges(self, position):
        """The closest ties come first."""
        places = [
            (indexer, at, head)
            for indexer, lists in self.lists.items()
            for at, head in lists
            if at == position
        ]
        ties = [
            (gap, (place, blocks))
            for place in places
            for gap, blocks in self.list_at(place).near_ties(self.forced.get(place))
            if (place, blocks) not in self.taken
        ]
        return [exchange for _, exchange in sorted(ties, key=lambda tie: tie[0])]

    def best_exchanges(self, positions, urgent, run):
        """Gives the least error of each position, and its exchange. One run tries an exchange at
        every position, since a row's error comes mostly from its own keys. The trials end once the
        `urgent` positions are explained."""
        before = self.forced
        best = dict.fromkeys(positions, (torch.inf, None))
        for trial in itertools.zip_longest(*[self.untaken_exchanges(each) for each in positions]):
            exchanges = list(filter(None, trial))
            self.forced = before | dict(exchanges)
            errors = run()
            for exchange in exchanges:
                (_, position, _), _ = exchange
                if errors[position] < best[position][0]:
                    best[position] = errors[position], exchange
            if all(best[position][0] < SUSPECT_ERROR for position in urgent):
                break
        self.forced = before
        return best

    def run_with_near_ties_only(self, run):
        """An exchange changes later scores, after which another may be no near tie any more."""
        while True:
            errors = run()
            still_tied = {
                place: blocks
                for place, blocks in self.forced.items()
                if self.list_at(place).is_near_tie(blocks)
            }
            if len(still_tied) == len(self.forced):
                return errors
            self.forced = still_tied

    def search(self, run):
        """Only the first suspect's trials are disturbed by no other's, so it takes any exchange
        that helps. A later one takes only an exchange that fits."""
        unexplained = set()
        while True:
            errors = self.run_with_near_ties_only(run)
            suspects = [
                position
                for position, error in enumerate(errors.tolist())
                if error > (HOPELESS_ERROR if position in unexplained else SUSPECT_ERROR)
            ]
            if not suspects or errors.max() <= HOPELESS_ERROR:
                return
            urgent = [suspects[0], *(errors > HOPELESS_ERROR).nonzero().flatten().tolist()]
            for position, (error, exchange) in self.best_exchanges(suspects, urgent, run).items():
                is_first = position == suspects[0]
                helps = error < HELPS * errors[position]
                fits = error < max(SUSPECT_ERROR, FITS * errors[position])
                if helps and (is_first or fits):
                    self.forced.update([exchange])
                    self.taken.append(exchange)
                elif is_first and errors[position] > HOPELESS_ERROR:
                    return
                elif not helps:
                    unexplained.add(position)


@contextmanager
def following_keys(model, run):
    """`run()` runs the model, and gives each position's error."""
    choices = Choices()
    hooks = [
        each.register_forward_hook(choices.replace, with_kwargs=True) for each in indexers(model)
    ]
    try:
        choices.search(run)
        print(f"{len(choices.forced)} near ties of the indexer went the other way")
        yield
    finally:
        for hook in hooks:
            hook.remove()
