#include "views/text/event_list.h"

#include "views/text/formats.h"

enum {
    NAME_WIDTH_MAX = 44
};

void event_list_write_json(FILE *file, const struct event_list *list)
{
    VEC_EACH(event, &list->events)
        json_write_line(file, json_pack("{si so so ss? so}", "schema", OUTPUT_SCHEMA, "name",
                                        json_of_text(event->name), "kind", json_of_text(event->kind),
                                        "status", event->was_tried ? event_status_name(event->status) : NULL,
                                        "description", json_of_text(event->description)));
}

static bool is_tracepoint(const struct listed_event *event)
{
    return text_equal(event->kind, "tracepoint");
}

static bool is_unsupported(const struct listed_event *event)
{
    return event->was_tried && event->status == EVENT_NOT_SUPPORTED;
}

void event_list_write_text(FILE *file, const struct event_list *list, bool whole)
{
    size_t tracepoints = 0, unsupported = 0;
    int width = (int)strlen("EVENT");
    VEC_EACH(event, &list->events)
        if (whole || (!is_tracepoint(event) && !is_unsupported(event)))
            width = MAX(width, MIN(text_width(event->name), NAME_WIDTH_MAX));
    fprintf(file, "%-*s  %-10s  %-13s  %s\n", width, "EVENT", "KIND", "STATUS", "DESCRIPTION");
    VEC_EACH(event, &list->events) {
        const char *status = event->was_tried ? event_status_name(event->status) : "not tried";
        if (!whole && is_tracepoint(event))
            tracepoints++;
        else if (!whole && is_unsupported(event))
            unsupported++;
        else
            fprintf(file, "%-*s  %-10s  %-*s%s\n", text_field_width(event->name, width), event->name,
                    event->kind, event->description[0] ? 15 : 0, status, event->description);
    }
    char number[TEXT_NUMBER_SIZE];
    if (unsupported || tracepoints)
        fputc('\n', file);
    if (unsupported)
        fprintf(file, "Not supported here: %s more. A pattern lists them: hardware, cache, '*'.\n",
                text_thousands(unsupported, number));
    if (tracepoints)
        fprintf(file, "Tracepoints: %s. A pattern lists them: tracepoint, 'sched:*'.\n",
                text_thousands(tracepoints, number));
}
