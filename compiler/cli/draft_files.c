#include "compiler/cli/draft_files.h"

moec_status draft_files_find(draft_files *self, const compile_options *options,
                             const hub_options *hub, moec_error *err)
{
    if (options->draft != DRAFT_WISH_EAGLE)
        return MOEC_OK;
    moec_status status = hub_open(options->draft_model, hub, &self->source, err);
    if (status != MOEC_OK)
        moec_error_prefix(err, "--draft");
    return status;
}

moec_status draft_files_open(draft_files *self, bool random_weights, draft_request *request,
                             moec_error *err)
{
    if (!self->source)
        return MOEC_OK;
    checkpoint_close(self->weights);
    request->name = hub_name(self->source);
    request->folder = hub_folder(self->source);
    MOEC_TRY(random_weights ? checkpoint_open_random(&self->weights, err)
                            : checkpoint_open(request->folder, &self->weights, err));
    request->weights = self->weights;
    return MOEC_OK;
}

moec_status draft_files_list(draft_files *self, uint64_t *bytes, moec_error *err)
{
    uint64_t own_bytes = 0;
    if (self->source)
        MOEC_TRY(hub_list_weights(self->source, NULL, &own_bytes, err));
    *bytes += own_bytes;
    return MOEC_OK;
}

moec_status draft_files_fetch(draft_files *self, moec_error *err)
{
    return self->source ? hub_fetch_weights(self->source, err) : MOEC_OK;
}

void draft_files_close(draft_files *self)
{
    checkpoint_close(self->weights);
    if (self->source)
        hub_close(self->source);
}
