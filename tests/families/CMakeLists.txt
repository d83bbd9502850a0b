moec_test(test_config SOURCES test_config.c scratch.c USES moec_families)
moec_test(test_formats SOURCES test_formats.c scratch.c USES moec_formats)
