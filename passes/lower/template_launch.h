/* Specialises a template and adds its launch. Called through the generated launch_NAME functions.
 */
#ifndef MOEC_LOWER_TEMPLATE_LAUNCH_H
#define MOEC_LOWER_TEMPLATE_LAUNCH_H

#include "passes/lower/lowering.h"
#include "templates/glue/tables.h"

typedef struct {
    const char *role; /* Joins the template's name in the kernel's; may be NULL. */
    uint64_t grid[3]; /* A 0 counts as 1. */
    plan_traffic traffic;
    uint32_t most_blocks; /* Of a persistent kernel, whose grid then follows from the device. */
    plan_use use;
    uint32_t most_keys;
    bool hands_over_early;     /* It does so even if the operation's other launches do not. */
    bool runs_beside_previous; /* See module_launch. */
} launch_shape;

/* NULL when there is none. */
const kernel_template *kernel_template_named(const char *name);

void cuda_launch(lowering *lower, const kernel_template *template, const launch_shape *shape,
                 const void *constants, const void *arguments);

/* Applies the module's overrides for this kernel. Call it before working out the grid. */
void cuda_override(lowering *lower, const kernel_template *template, const char *role,
                   void *constants);
/* These say whether --tune gives that constant of a kernel, and whether it gives any. */
bool cuda_overrides(const lowering *lower, const kernel_template *template, const char *role,
                    const char *constant);
bool cuda_is_tuned(const lowering *lower, const kernel_template *template, const char *role);

#endif
