/* What `moec fit` says about weights in the host's memory, and the speed to expect with them. */
#ifndef MOEC_CLI_FIT_HOSTING_H
#define MOEC_CLI_FIT_HOSTING_H

#include "passes/ir/module.h"
#include "runtime/executor/sizing.h"

/* This appends sentences, and nothing if all weights are on the card. */
void describe_hosting(const moec_module *module, const plan_file *plan, const engine_sizes *sizes,
                      moec_bytes *out);
/* This appends members of a JSON object, each with its comma. */
void describe_hosted_rates(const moec_module *module, const plan_file *plan,
                           const engine_sizes *sizes, moec_bytes *out);

#endif
