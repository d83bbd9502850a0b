/* A router's results, and the routers that run inside the product before them.
 *
 * For a few tokens, the matvec that writes a router's input also multiplies by the router
 * (templates/matmul/router_sums.cuh). The matvec before that one clears the sums. */
#ifndef MOEC_CUDA_ROUTER_H
#define MOEC_CUDA_ROUTER_H

#include "kernel_tables.h"

/* Gives the matvec of `op` whichever of those two jobs fall to it. */
void cuda_add_router_work(lowering *lower, const ir_op *op, matvec_constants *constants,
                          matvec_arguments *arguments, plan_traffic *traffic);

/* Whether `op` is a router whose work has been done in that way. */
bool cuda_router_is_summed(const lowering *lower, const ir_op *op);

/* These three give what top_k.cuh takes for an IR_EXPERTS. */
top_k_constants cuda_top_k(const lowering *lower, const ir_op *op);
router_data cuda_router_data(const lowering *lower, const ir_op *op);
routing_terms cuda_routing_terms(const ir_op *op);

#endif
