moec_part(moec_sizing SOURCES programs.c sizing.c sizing_load.c USES moec_base)
