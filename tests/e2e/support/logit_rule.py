"""Judges a plan's logits against those of transformers in FP32.

A position's error is |logits - reference| / |reference|. The rule allows 0.02 at the median and
0.08 at the 95th percentile, and no NaN. Random routers are full of near ties, which rounding tips
either way. So the reference is given our experts, each of which must be among its own best or
nearly tied with them, and then every position is held to 0.02.

That leaves little room in the narrowest models. In gpt_oss_bf16, a reference that only rounds to
BF16 where the kernels do exceeds it somewhere in 450 positions for about one seed in ten. A GPU
draws other weights than the CPU does from the same seed.
"""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy
import torch
from chosen_keys import following_keys, indexers

MEDIAN_LIMIT = 0.02
P95_LIMIT = 0.08
NEAR_TIE = 0.1  # Of the spread of a layer's router logits.
BY_SCORE_AND_BIAS = ("nemotron_h", "minimax_m2", "deepseek_v3", "glm4_moe_lite")
BY_SCORE_AND_BIAS += ("deepseek_v32", "glm_moe_dsa", "glm5_next", "minimax_m3_vl", "deepseek_v4")
BATCH = 8  # The reference's Mamba-2 takes half a gigabyte for each sequence at true widths.


@dataclass(frozen=True)
class Scores:
    logits: torch.Tensor  # [copies, tokens, vocabulary]
    routing: torch.Tensor  # [copies, tokens, MoE layers * experts per token]


def score(plan, tokens, *options, prefill=None, copies=1):
    """The first `prefill` tokens go in as a prompt, and the others one decode step each."""
    with tempfile.TemporaryDirectory(dir=plan.path.parent) as name:
        folder = Path(name)
        (folder / "tokens").write_text(",".join(map(str, tokens)))
        plan.run(
            *("--tokens", f"@{folder / 'tokens'}", "--copies", copies),
            *("--prefill", len(tokens) if prefill is None else prefill),
            *("--logits", folder / "logits", "--routing", folder / "routing"),
            *options,
            command="score",
        )
        logits = torch.from_numpy(numpy.fromfile(folder / "logits", "<f4"))
        routing = torch.from_numpy(numpy.fromfile(folder / "routing", "<i4"))
    rows = (copies, len(tokens))
    return Scores(
        logits.reshape(*rows, -1), routing.reshape(*rows, len(routing) // (copies * len(tokens)))
    )


def errors(logits, reference):
    assert logits.shape[-2:] == reference.shape
    return ((logits.to(reference.device) - reference).norm(dim=-1) / reference.norm(dim=-1)).cpu()


def check_errors(measured, label, *, every_position=False):
    measured = measured.flatten()
    median, p95, worst = measured.median(), measured.quantile(0.95), measured.max()
    summary = f"{label}: median {median:.5f}, p95 {p95:.5f}, max {worst:.5f}"
    print(f"{summary} at row {measured.argmax()} of {len(measured)}")
    assert measured.isfinite().all(), summary
    assert median <= MEDIAN_LIMIT, summary
    assert p95 <= P95_LIMIT, summary
    assert worst <= MEDIAN_LIMIT or not every_position, summary


def routers(model):
    return [module for module in model.modules() if type(module).__name__.endswith("Router")]


def router_logits(router, outputs):
    if family_of(router) == "gemma4":
        return outputs[0].log()
    return outputs[{"granitemoe": 2, "llama4": 1}.get(family_of(router), 0)]


def family_of(router):
    return type(router).__module__.rpartition(".modeling_")[2]


def router_outputs(router, logits, experts):
    """What this family's router gives when it chooses these experts."""
    chosen = logits.gather(-1, experts)
    if family_of(router) == "llama4":
        return torch.zeros_like(logits).scatter(-1, experts, chosen.sigmoid()), logits
    if family_of(router) == "granitemoe":
        return experts, chosen.softmax(-1), logits
    if family_of(router) == "gemma4":
        return logits.exp(), chosen.softmax(-1) * router.per_expert_scale[experts], experts
    if family_of(router) in BY_SCORE_AND_BIAS:
        scores = getattr(router, "score_fn", torch.sigmoid)(chosen)
        if getattr(router, "norm_topk_prob", True):
            scores = scores / scores.sum(-1, keepdim=True)
        return logits, scores * getattr(router, "routed_scaling_factor", 1), experts
    if not getattr(router, "norm_topk_prob", True):
        return logits, logits.softmax(-1).gather(-1, experts), experts
    return logits, chosen.softmax(-1), experts


def ranks_of(router, logits, inputs):
    """The numbers by which the router chooses."""
    if hasattr(router, "tid2eid"):
        return torch.zeros_like(logits).scatter(-1, router.tid2eid[inputs[1].flatten()], 1)
    if family_of(router) in BY_SCORE_AND_BIAS:
        bias = inputs[1] if family_of(router) == "minimax_m2" else router.e_score_correction_bias
        return getattr(router, "score_fn", torch.sigmoid)(logits) + bias
    return logits - logits.mean(-1, keepdim=True) if family_of(router) == "gemma4" else logits


def own_choice(router, logits, outputs):
    if family_of(router) in ("gemma4", *BY_SCORE_AND_BIAS):
        return outputs[2]
    return logits.topk(router.top_k).indices


def shortfall_of(ranks, experts):
    """By how much each token's worst choice is behind the best that it passed over."""
    return ranks.scatter(-1, experts, -torch.inf).amax(-1) - ranks.gather(-1, experts).amin(-1)


def grouped_shortfall(router, ranks, experts):
    """The same under the kindest choice of groups, whose own shortfall counts too."""
    groups = ranks.unflatten(-1, (router.num_group, -1))
    group_ranks = groups.topk(2).values.sum(-1)
    shortfalls = []
    for kept in torch.combinations(torch.arange(router.num_group), router.topk_group):
        kept = kept.to(ranks.device).expand(len(ranks), -1)
        barred = torch.full_like(group_ranks, -torch.inf).scatter(-1, kept, 0)
        within = shortfall_of((groups + barred[..., None]).flatten(1), experts)
        shortfalls.append(within.nan_to_num(torch.inf).maximum(shortfall_of(group_ranks, kept)))
    return torch.stack(shortfalls).amin(0)


def follow_experts(router, experts, near_tie):
    """Makes the router choose `experts` [tokens, k], until the returned hook is removed."""

    def replace(_router, inputs, outputs):
        logits = router_logits(router, outputs)
        own_experts = own_choice(router, logits, outputs)
        assert experts.shape == own_experts.shape
        # The weights below are ours to compute, so they are held against the router's own.
        unforced = router_outputs(router, logits, own_experts)
        for ours, its_own in zip(unforced, outputs, strict=True):
            assert not ours.is_floating_point() or torch.allclose(ours, its_own, atol=1e-5)
        assert 0 <= experts.min() <= experts.max() < logits.shape[-1], "an expert does not exist"
        assert (experts.sort().values.diff() > 0).all(), "a token has the same expert twice"
        ranks = ranks_of(router, logits, inputs)
        has_groups = getattr(router, "num_group", 1) > 1
        behind = (
            grouped_shortfall(router, ranks, experts)
            if has_groups
            else shortfall_of(ranks, experts)
        )
        shortfall = behind.max() / ranks.std()
        assert shortfall <= near_tie, f"an expert is {shortfall:.3f} short of the best"
        return router_outputs(router, logits, experts)

    return router.register_forward_hook(replace)


@torch.no_grad()
def batch_logits(model, sequences, routing=None, near_tie=NEAR_TIE):
    hooks = []
    if routing is not None and routers(model):
        by_layer = routing.long().to(model.device).chunk(len(routers(model)), dim=-1)
        pairs = zip(routers(model), by_layer, strict=True)
        hooks = [follow_experts(*pair, near_tie) for pair in pairs]
    try:
        return model(sequences.to(model.device), use_cache=False).logits
    finally:
        for hook in hooks:
            hook.remove()


def reference_logits(model, tokens, routing=None, near_tie=NEAR_TIE):
    return batch_logits(model, torch.tensor([tokens]), routing, near_tie)[0]


def reference_with_our_keys(model, tokens, logits, routing=None):
    """The reference for `logits`, which are those of the last tokens."""
    first = len(tokens) - len(logits)

    def run():
        reference = reference_logits(model, tokens, routing, torch.inf)
        return torch.cat([torch.zeros(first), errors(logits, reference[first:])])

    with following_keys(model, run):
        return reference_logits(model, tokens, routing)[first:]


def check_scores(model, tokens, scores, label):
    """The rule for a model with random weights, over every copy; copy c has c added to its ids."""
    copies, _, vocabulary = scores.logits.shape
    sequences = (torch.tensor(tokens) + torch.arange(copies)[:, None]) % vocabulary
    pairs = zip(sequences.split(BATCH), scores.routing.split(BATCH), strict=True)
    if indexers(model):
        runs = zip(sequences.tolist(), scores.logits, scores.routing, strict=True)
        reference = torch.stack([reference_with_our_keys(model, *run) for run in runs])
    else:
        reference = torch.cat(
            [batch_logits(model, ids, chosen.flatten(0, 1)) for ids, chosen in pairs]
        )
    check_errors(
        errors(scores.logits.flatten(0, 1), reference.flatten(0, 1)), label, every_position=True
    )
