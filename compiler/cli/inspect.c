#include "compiler/cli/inspect.h"

#include <stdio.h>

#include "compiler/cli/commands.h"

void describe_buckets(const plan_file *plan, plan_program_kind kind, const char *separator,
                      moec_bytes *out_text)
{
    const char *before = "";
    for (size_t i = 0; i < plan->program_count; i++) {
        if (plan->programs[i].kind != kind)
            continue;
        bytes_format(out_text, "%s%u", before, plan->programs[i].rows);
        before = separator;
    }
}

moec_status run_inspect(const inspect_options *options, moec_error *err)
{
    plan_file *plan = NULL;
    MOEC_TRY(plan_open(options->plan, &plan, err));
    cJSON *choices = NULL;
    moec_bytes text = {0};
    moec_status status = MOEC_OK;
    if (plan->choices.data)
        status = json_parse(plan->choices.data, plan->choices.size, &choices, err);
    if (status != MOEC_OK) {
        moec_error_prefix(err, "%s: its record of choices", options->plan);
        goto done;
    }
    if (options->json)
        describe_in_json(plan, choices, &text);
    else
        describe_in_words(plan, choices, &text);
    status = bytes_check(&text, err);
    if (status == MOEC_OK)
        fputs(bytes_text(&text), stdout);
done:
    bytes_free(&text);
    cJSON_Delete(choices);
    plan_close(plan);
    return status;
}
