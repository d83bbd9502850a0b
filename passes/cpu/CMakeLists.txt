moec_part(moec_passes_cpu SOURCES experts.c launch.c lower.c USES moec_passes)
