include(../markup/embed.cmake)

vmperf_library(page SOURCES chart_data.c page.c page_html.c LINKS base findings markup merge output m)
vmperf_embed(page page_script page.js)
vmperf_embed(page page_style page.css)
