/* The chat templates that moec brings for the families whose checkpoints have none. */
#ifndef MOEC_TOKENIZER_OWN_TEMPLATES_H
#define MOEC_TOKENIZER_OWN_TEMPLATES_H

/* NULL for any other family, or for NULL. */
const char *own_template(const char *family);

#endif
