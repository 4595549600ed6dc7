vmperf_library(LINKS base analysis analysis/causes analysis/merge views/markup)
vmperf_embed(page_script page.js)
vmperf_embed(page_style page.css)
