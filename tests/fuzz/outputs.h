/* Snapshots come from the wire and from recordings. This is what the fuzzers of both do with them. */
#pragma once

#include <jansson.h>

#include "base/scope.h"
#include "driver.h"
#include "views/text/output.h"

/* Every format must be inert in a terminal, and the JSON must parse. */
static inline void outputs_check(const struct snapshot *snapshot)
{
    for (enum output_format format = OUTPUT_TEXT; format <= OUTPUT_CSV; format++) {
        AUTO_FREE char *text = NULL;
        size_t size;
        struct output output = {.file = open_memstream(&text, &size), .format = format};
        int result = output_write(&output, snapshot, NULL);
        fclose(output.file);
        assert(result == 0);
        fuzz_assert_inert(text);
        for (char *rest = text, *line; format == OUTPUT_JSON && *(line = strsep(&rest, "\n"));) {
            json_t *object = json_loads(line, JSON_REJECT_DUPLICATES, NULL);
            assert(object && rest);
            json_decref(object);
        }
    }
}
