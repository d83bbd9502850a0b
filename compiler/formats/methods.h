/* A quantisation method is what a config names. It gives each module a scheme: a way to store a
 * matrix in tensors, and that way's parameters. */
#ifndef MOEC_FORMATS_METHODS_H
#define MOEC_FORMATS_METHODS_H

#include "compiler/formats/load.h"
#include "compiler/formats/matrix.h"

typedef struct checkpoint_format checkpoint_format;

typedef struct {
    const checkpoint_format *format; /* NULL when the method has none for this module. */
    bool skipped;                    /* The config says that the module was left unquantised. */
    /* What the tensors' names add to the module's. */
    const char *codes;
    const char *scales;
    const char *other_scales[2]; /* What other tools call them, or NULL. */
    const char *zeros;           /* NULL when there are none. */
    const char *global;          /* NVFP4's scale for the whole matrix. */
    int group;                   /* Columns that share a scale; 0 for a whole row. */
    int block_rows;              /* FP8: rows that share a scale; 0 for all. */
    int zero_offset;             /* GPTQ: what its stored zeros lack. */
    bool may_lack_zeros;         /* Without their tensor, the codes are symmetric. */
    bool has_activation_order;   /* As the config says, which counts only for random weights. */
    bool divides;                /* NVFP4: the global scales are divisors. */
    input_format input;
    const char *input_scale; /* NULL when `input` needs none. */
    const char *other_input_scale;
} weight_scheme;

/* What it does not support, it refuses through `settings`. */
typedef weight_scheme scheme_finder(config_view settings, const char *module);

/* A row of the table of methods. It may lack either function. */
struct quantisation_method {
    const char *name;
    scheme_finder *scheme_for;
    scheme_finder *stacked_scheme_for; /* For tensors that hold all of a layer's experts. */
};

extern const quantisation_method auto_round_method;
extern const quantisation_method awq_method;
extern const quantisation_method compressed_tensors_method;
extern const quantisation_method fp8_method;
extern const quantisation_method gptq_method;
extern const quantisation_method modelopt_method;
extern const quantisation_method mxfp4_method;
extern const quantisation_method mxfp8_method;

/* Whether a pattern from a config fits a module's name. */
typedef bool name_test(const char *pattern, const char *module);
name_test name_contains;
name_test name_ends_with;
name_test name_ends_with_parts; /* As up_proj fits mlp.up_proj, but not mlp.gate_up_proj. */
name_test name_is_within;       /* The pattern is the module, or one around it. */
name_test name_fits_wildcards;
/* A regular expression, anchored at the start. One that is not valid fits nothing. */
name_test name_starts_like;
name_test name_has_match; /* The same, anywhere in the name. */

/* Whether any string in the list under `key`, or in a list within it, fits. */
bool settings_list_fits(config_view settings, const char *key, name_test *fits, const char *module);
/* The same for any name that tools give the module: also with fewer of the parts before "layers",
 * and with q, k and v as qkv_proj, and gate and up as gate_up_proj. */
bool settings_list_names(config_view settings, const char *key, name_test *fits,
                         const char *module);
/* The member under any of those names, or else under that of the nearest module around it, such as
 * mlp.experts. NULL if there is none. */
const cJSON *module_find_entry(const cJSON *entries, const char *module);
/* Whether they are two of one qkv_proj or gate_up_proj. */
bool modules_are_joined(const char *first, const char *second);
bool module_is_head(const char *module);

/* Refuses the keys that nothing has read and that change the arithmetic, and names unknown ones. */
void settings_judge_unread(config_view settings, const char *method, moec_bytes *out_notices);

/* Refuses any other number than 4. */
void int4_check_bits(config_view settings, const char *key);
/* Reads group_size: 0 for whole rows, or a multiple of 32. */
int int4_read_group(config_view settings, int usual_group);
/* Sets FP8's input. A dynamic scale is for `columns` of a token, or with 0 for all. Other numbers
 * than kernels have leave it at 16 bits. */
void fp8_set_input(weight_scheme *scheme, bool dynamic, int columns);
/* Whether the settings of the methods fp8 and mxfp8 leave a module unquantised. */
bool fp8_skips(config_view settings, const char *module);
/* ModelOpt may convert some modules of such a checkpoint, and list them in the settings. */
weight_scheme modelopt_scheme_over(weight_scheme base, config_view settings, const char *module);
/* Reads [rows, columns] into the scheme. */
void fp8_read_block(config_view settings, const char *key, weight_scheme *scheme);

#endif
