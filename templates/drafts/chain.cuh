/* What the kernels that read chains (runtime/plan/chains.h) share. */
#pragma once

#include "runtime/plan/chains.h"
#include "templates/common/kernel.cuh"

/* How far a chain starts after its `position`, and after the first of its `tokens`. */
DEVICE int chain_delay(const step_chains &all, const step_chain &chain)
{
    return chain.is_unsure ? all.accepted[chain.slot] : 0;
}
