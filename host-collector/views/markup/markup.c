#include "views/markup/markup.h"

#include <string.h>

void markup_text(FILE *out, const char *text)
{
    for (const unsigned char *next = (const unsigned char *)text; *next; next++) {
        if (*next == '&')
            fputs("&amp;", out);
        else if (*next == '<')
            fputs("&lt;", out);
        else if (*next == '>')
            fputs("&gt;", out);
        else if (*next == '"' || *next == '\'')
            fprintf(out, "&#%d;", *next);
        else if (*next < ' ' && *next != '\n' && *next != '\t')
            fprintf(out, "\\x%02x", *next); /* XML has no way to hold these, not even as references */
        else
            fputc(*next, out);
    }
}

/* In JSON these characters can stand only inside strings, where the escape means the same. */
static void write_inert(FILE *out, unsigned char byte)
{
    if (strchr("<>&", byte))
        fprintf(out, "\\u%04x", byte);
    else
        fputc(byte, out);
}

void markup_script_string(FILE *out, const char *text)
{
    fputc('"', out);
    for (const unsigned char *next = (const unsigned char *)text; *next; next++) {
        if (*next == '"' || *next == '\\')
            fprintf(out, "\\%c", *next);
        else if (*next < ' ')
            fprintf(out, "\\u%04x", *next);
        else
            write_inert(out, *next);
    }
    fputc('"', out);
}

void markup_script_json(FILE *out, const char *json)
{
    for (const unsigned char *next = (const unsigned char *)json; *next; next++)
        write_inert(out, *next);
}
