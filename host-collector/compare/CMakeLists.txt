vmperf_library(compare SOURCES cause.c compare.c comparison_json.c comparison_text.c noise.c rates.c summary.c
               LINKS base merge output system::jansson m)
