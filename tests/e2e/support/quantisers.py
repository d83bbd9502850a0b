"""Writes a matrix [outputs, inputs] as each quantisation tool does.

Each function gives the tensors, by what their names add to the module's, and the values that they
stand for. Every block gets a gain of its own first, so that taking a neighbour's scale shows.
"""

import torch

FP4_MAGNITUDES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
FP8_LARGEST = 448
INPUT_SCALE = 0.02
AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]


def spread(values, block, shape):
    """One value for each block becomes one for each weight."""
    repeated = values.repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)
    return repeated[: shape[0], : shape[1]].float()


def block_maxima(values, block):
    return torch.nn.functional.max_pool2d(values[None], block, ceil_mode=True)[0]


def with_gains(weight, block):
    generator = torch.Generator().manual_seed(int(weight.abs().sum() * 1000))
    gains = 0.4 + torch.rand(block_maxima(weight, block).shape, generator=generator)
    return weight * spread(gains, block, weight.shape)


def words(codes, order=range(8)):
    """Eight codes along the last dimension become an I32, the first of `order` lowest."""
    eights = codes.long().unflatten(-1, (-1, 8))[..., list(order)]
    return (eights << 4 * torch.arange(8)).sum(-1).to(torch.int32)


def integers(weight, group, dtype, symmetric=False, lowest_zero=1):
    block = (1, group if group > 0 else weight.shape[1])
    weight = with_gains(weight, block)
    high, low = block_maxima(weight, block), -block_maxima(-weight, block)
    scales = (torch.maximum(high, -low) / 7.5 if symmetric else (high - low) / 15).to(dtype)
    zeros = torch.full(scales.shape, 8) if symmetric else (-low / scales).round().clamp(1, 15)
    if lowest_zero == 0:
        zeros[::3] = 0
    each_scale, each_zero = spread(scales, block, weight.shape), spread(zeros, block, weight.shape)
    codes = ((weight / each_scale).round() + each_zero).clamp(0, 15)
    return codes, scales, zeros, (codes - each_zero) * each_scale


def without(writer, *suffixes):
    def write(weight):
        tensors, values = writer(weight)
        return {name: each for name, each in tensors.items() if name not in suffixes}, values

    return write


def renamed(writer, **names):
    def write(weight):
        tensors, values = writer(weight)
        return {names.get(name, name): each for name, each in tensors.items()}, values

    return write


def awq(weight, group=128, dtype=torch.float16, symmetric=False):
    codes, scales, zeros, values = integers(weight, group, dtype, symmetric)
    packed = {"qweight": words(codes.T, AWQ_ORDER), "qzeros": words(zeros.T, AWQ_ORDER)}
    return packed | {"scales": scales.T}, values


def integers_in_order(weight, group, dtype, shuffled, **options):
    """Also gives each column's group. In activation order, a group's columns lie anywhere. Shuffled
    "alike", matrices with as many inputs get the same order, as those that share an input do."""
    columns = weight.shape[1]
    seed = columns if shuffled == "alike" else int(weight.abs().sum() * 1000)
    generator = torch.Generator().manual_seed(seed)
    order = torch.randperm(columns, generator=generator) if shuffled else torch.arange(columns)
    codes, scales, zeros, values = integers(weight[:, order], group, dtype, **options)
    places = order.argsort()
    groups = places.int() // (group if group > 0 else columns)
    return codes[:, places], scales, zeros, values[:, places], groups


def gptq(weight, group=128, zero_offset=1, symmetric=True, shuffled=False, lowest_zero=1):
    codes, scales, zeros, values, groups = integers_in_order(
        weight, group, torch.float16, shuffled, symmetric=symmetric, lowest_zero=lowest_zero
    )
    # As in GPTQModel, the offset is taken from whole words.
    packed = {"qweight": words(codes).T, "qzeros": words(zeros.T) - zero_offset * 0x11111111}
    return packed | {"scales": scales.T, "g_idx": groups}, values


def pack_quantized(weight, group=128, symmetric=True, shuffled=False):
    codes, scales, zeros, values, groups = integers_in_order(
        weight, group, torch.bfloat16, shuffled, symmetric=symmetric
    )
    tensors = {"weight_packed": words(codes), "weight_scale": scales}
    if not symmetric:
        tensors["weight_zero_point"] = words(zeros.T).T
    if shuffled:
        tensors["weight_g_idx"] = groups
    return tensors | {"weight_shape": torch.tensor(weight.shape)}, values


def fp8(weight, block, scale_name="weight_scale", dtype=torch.bfloat16, input_scale=INPUT_SCALE):
    """A 0 in `block` stands for the whole dimension."""
    whole = block == (0, 0)
    block = tuple(size or full for size, full in zip(block, weight.shape, strict=True))
    weight = with_gains(weight, block)
    scales = block_maxima(weight.abs(), block) / FP8_LARGEST
    scales = (scales.log2().ceil().exp2() if dtype == torch.float8_e8m0fnu else scales).to(dtype)
    each_scale = spread(scales.float(), block, weight.shape)
    codes = (weight / each_scale).clamp(-FP8_LARGEST, FP8_LARGEST).to(torch.float8_e4m3fn)
    tensors = {"weight": codes, scale_name: scales.squeeze() if whole else scales}
    if whole:
        tensors["input_scale"] = torch.tensor(input_scale)
    return tensors, codes.float() * each_scale


def fp4(weight, each_scale):
    """The codes, two to a byte, and their values."""
    nearest = ((weight / each_scale).abs()[..., None] - FP4_MAGNITUDES).abs().argmin(-1)
    codes = (nearest + 8 * (weight < 0)).to(torch.uint8)
    values = FP4_MAGNITUDES[nearest] * weight.sign() * each_scale
    return codes[:, 0::2] | codes[:, 1::2] << 4, values


def mxfp4(weight):
    block = (1, 32)
    weight = with_gains(weight, block)
    exponents = (block_maxima(weight.abs(), block) / 6).log2().ceil()
    packed, values = fp4(weight, spread(exponents.exp2(), block, weight.shape))
    return {"weight_packed": packed, "weight_scale": (exponents + 127).to(torch.uint8)}, values


def mxfp8(weight, scale_name="weight_scale"):
    tensors, values = fp8(weight, (1, 32), scale_name, torch.float8_e8m0fnu)
    return tensors | {scale_name: tensors[scale_name].view(torch.uint8)}, values


def nvfp4(weight, modelopt=False, input_scale=INPUT_SCALE):
    block = (1, 16)
    weight = with_gains(weight, block)
    whole = weight.abs().max() / (6 * FP8_LARGEST)
    scales = (block_maxima(weight.abs(), block) / 6 / whole).to(torch.float8_e4m3fn)
    packed, values = fp4(weight, spread(scales.float(), block, weight.shape) * whole)
    if modelopt:
        tensors = {
            "weight": packed,
            "weight_scale_2": whole,
            "input_scale": torch.tensor(input_scale),
        }
    else:
        tensors = {"weight_packed": packed, "weight_global_scale": 1 / whole[None]}
        tensors["input_global_scale"] = torch.tensor([1 / input_scale])
    return tensors | {"weight_scale": scales}, values
