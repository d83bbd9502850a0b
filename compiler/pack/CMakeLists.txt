moec_part(moec_pack_strips SOURCES strips.c USES moec_formats moec_passes)
moec_part(moec_pack_cpu SOURCES cpu.c USES moec_formats moec_passes)
