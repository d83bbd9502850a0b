/* Asynchronous copies. One poisons its destination at once, and lands only when waited for. */
#ifndef MOEC_STANDIN_COPIES_H
#define MOEC_STANDIN_COPIES_H

/* At a block's start. */
void copies_forget(void);

/* As in standin_machine. */
void copies_start(void *shared, const void *global, unsigned size, const void *site);
void copies_commit(void);
void copies_wait(unsigned pending_groups);

#endif
