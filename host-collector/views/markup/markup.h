/*
 * Writing text into HTML, SVG and the scripts inside them so that it stays text. It must be valid UTF-8, as
 * it is after text_clean. Errors are left in the stream, for ferror or fclose to report.
 */
#pragma once

#include <stdio.h>

/* As an element's content, or inside an attribute's quotes of either kind. */
void markup_text(FILE *out, const char *text);

/* As a JSON and JavaScript string, with its quotes, that can end neither a <script> nor a CDATA section. */
void markup_script_string(FILE *out, const char *text);

/* A whole JSON document, such as json_dumps gives, made as safe as that. */
void markup_script_json(FILE *out, const char *json);
