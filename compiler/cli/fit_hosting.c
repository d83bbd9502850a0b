#include "compiler/cli/fit_hosting.h"

#include "runtime/base/units.h"

/* What kernels read over 16 lanes. The second is the best measured with an H100, and the first is
 * half. */
static const double PCIE_4_BYTES_PER_S = 24e9;
static const double PCIE_5_BYTES_PER_S = 48e9;
/* A step for one sequence reaches about this share of the card's bandwidth, and the cache's two
 * launches add this to each layer. */
static const double READ_SHARE = 0.75;
static const double CACHE_SECONDS = 8e-6;

static double step_bytes(const moec_module *part, plan_program_kind kind)
{
    const module_program *program = part->programs.items;
    while (program->kind != kind)
        program++;
    double experts =
        (double)part->model.experts_per_token * part->share.experts / part->model.experts;
    double bytes = 0;
    for (size_t i = 0; i < program->launches.count; i++) {
        const plan_traffic *traffic = &program->launches.items[i].traffic;
        bytes += (double)(traffic->weight_bytes + traffic->state_bytes) +
                 experts * (double)traffic->expert_bytes;
    }
    return bytes;
}

/* For one sequence of real text. The ranks of a stage work at the same time, and stages in turn. */
static double decode_rate(const moec_module *module, const plan_file *plan, hosting_sizes hosting,
                          double link_bytes_per_s)
{
    double bandwidth = READ_SHARE * module->options.target->gigabytes_per_second * 1e9;
    double stage_parts =
        (double)split_parts(&plan->split) / split_size(&plan->split, PLAN_AXIS_STAGE);
    double seconds = 0;
    for (; module; module = module->next, plan = plan->next)
        seconds +=
            (step_bytes(module, PLAN_PROGRAM_DECODE) + step_bytes(module, PLAN_PROGRAM_HEAD)) /
                bandwidth +
            CACHE_SECONDS * module->share.moe_layers +
            hosting_missed_bytes(plan, hosting) / link_bytes_per_s;
    return stage_parts / seconds;
}

static void describe_experts(const plan_file *part, hosting_sizes hosting, moec_bytes *out)
{
    uint64_t on_host = hosting_experts(part, hosting);
    uint64_t on_card = hosting_experts(part, (hosting_sizes){UINT32_MAX}) - on_host;
    bytes_format(out, "  Experts   %10s  for %llu of them",
                 size_in_words(hosting_weight_bytes(part, (hosting_sizes){hosting.experts})).text,
                 (unsigned long long)on_host);
    if (on_card > 0)
        bytes_format(out, "; the other %llu stay on the card", (unsigned long long)on_card);
    bytes_append_text(out, "\n");
}

void describe_hosting(const moec_module *module, const plan_file *plan, const engine_sizes *sizes,
                      moec_bytes *out)
{
    hosting_sizes hosting = sizes->hosting;
    const plan_file *fullest = sizing_fullest_part(plan, sizes);
    uint64_t tables =
        hosting_weight_bytes(fullest, (hosting_sizes){.has_tables = hosting.has_tables});
    if (hosting_host_bytes(plan, sizes) == 0)
        return;
    bytes_append_text(out, "\nIn the host's memory:\n");
    if (hosting.experts > 0)
        describe_experts(fullest, hosting, out);
    if (tables > 0)
        bytes_format(out, "  Embedding %10s\n", size_in_words(tables).text);
    bytes_format(out, "  Together  %10s\n", need_in_words(hosting_host_bytes(plan, sizes)).text);
    if (hosting.experts > 0)
        bytes_format(out,
                     "\nA token should find about %.0f%% of its experts on the card. With a card "
                     "that reads %.0f GB/s,\n"
                     "expect about %.0f tokens/s over PCIe 4, and %.0f over PCIe 5.\n",
                     100 * hosting_hit_rate(fullest, hosting),
                     module->options.target->gigabytes_per_second,
                     decode_rate(module, plan, hosting, PCIE_4_BYTES_PER_S),
                     decode_rate(module, plan, hosting, PCIE_5_BYTES_PER_S));
}

void describe_hosted_rates(const moec_module *module, const plan_file *plan,
                           const engine_sizes *sizes, moec_bytes *out)
{
    hosting_sizes hosting = sizes->hosting;
    if (hosting.experts == 0)
        bytes_append_text(out, "\"expected\":null,");
    else
        bytes_format(out,
                     "\"expected\":{\"expert_hit_rate\":%.3f,\"pcie4_tokens_per_s\":%.1f,\"pcie5_"
                     "tokens_per_s\":%.1f},",
                     hosting_hit_rate(sizing_fullest_part(plan, sizes), hosting),
                     decode_rate(module, plan, hosting, PCIE_4_BYTES_PER_S),
                     decode_rate(module, plan, hosting, PCIE_5_BYTES_PER_S));
}
