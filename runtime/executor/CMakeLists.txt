moec_part(moec_sizing SOURCES hosting.c programs.c sizing.c sizing_host.c sizing_load.c USES moec_base)
