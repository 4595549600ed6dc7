# One codec for each schema in proto/.
file(GLOB codecs CONFIGURE_DEPENDS *_codec.c)
vmperf_library(wire SOURCES frame.c wire.c ${codecs} LINKS base model proto)
