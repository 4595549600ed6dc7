/* The writers behind output_write. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "analysis/snapshot.h"

enum {
    OUTPUT_SCHEMA = 1
};

void text_write_vm(FILE *file, const struct vm_snapshot *vm);
void text_write_resources(FILE *file, const struct vm_snapshot *vm);
void text_write_exits(FILE *file, const struct vm_snapshot *vm);

void csv_write_header(FILE *file);
void csv_write_vm(FILE *file, const struct vm_snapshot *vm);

void json_write_vm(FILE *file, const struct vm_snapshot *vm);

/* Parts that other commands' JSON shares. Each returns a new reference. */
json_t *json_of_vm(const struct vm_identity *vm);
json_t *json_of_agent(enum agent_status status);
json_t *json_of_vpmu(const struct vpmu_state *vpmu);
/* null for empty text. */
json_t *json_of_text(const char *text);
/* Writes the value as one line, and releases it. */
void json_write_line(FILE *file, json_t *value);

/* A vCPU's exits in the span, or UNMEASURED. */
uint64_t output_vcpu_exits(const struct vm_snapshot *vm, uint32_t vcpu);

/* Null for UNMEASURED. */
json_t *json_of_seconds(uint64_t ns);
/* One of a target's objects of figures, such as `time`. */
json_t *json_of_target_figures(const struct target_snapshot *target, const char *object);

/* Continues a line that has reached `column`, with a space, and wraps at the width of the page. */
void text_write_wrapped(FILE *file, int column, int indent, const char *text);
