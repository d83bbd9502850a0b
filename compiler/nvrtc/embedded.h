/* The templates and what they include, built into moec by cmake/Embed.cmake. */
#ifndef MOEC_NVRTC_EMBEDDED_H
#define MOEC_NVRTC_EMBEDDED_H

extern const int embedded_count;
/* Paths from the source root, as an #include spells them. */
extern const char *const embedded_names[];
extern const char *const embedded_texts[];

#endif
