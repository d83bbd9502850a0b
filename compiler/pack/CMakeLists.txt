moec_part(moec_pack_rows SOURCES rows.c table.c USES moec_formats)
moec_part(moec_pack_strips SOURCES strips.c tiles.c USES moec_pack_rows moec_passes m)
moec_part(moec_pack_cpu SOURCES cpu.c USES moec_pack_rows moec_passes)
