moec_test(test_base SOURCES test_base.c USES moec_base)
