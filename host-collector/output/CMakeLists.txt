vmperf_library(output SOURCES columns.c csv.c json.c output.c text.c text_exits.c LINKS base merge model system::jansson)
