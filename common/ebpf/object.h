/* Loads the BPF objects that vmperf_embed_bpf has compiled into a program. Maps and programs go by name. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

/* Declares what vmperf_embed_bpf defines. The size is 0 in a build without clang. */
#define EBPF_IMAGE(name)                                                                                     \
    extern const char(name)[];                                                                               \
    extern const size_t name##_size

struct ebpf;

/* `settings` becomes the object's one constant, which the verifier then knows. */
struct ebpf *ebpf_open(const char *image, size_t image_size, const void *settings, size_t settings_size,
                       struct error *error);

/* Detaches its programs and unmaps its arrays. NULL is ignored. */
void ebpf_close(struct ebpf *object);

/* These three come before ebpf_load. The descriptor of a map of maps' model stays the caller's. */
void ebpf_set_entries(struct ebpf *object, const char *map, size_t entries);
void ebpf_set_inner_map(struct ebpf *object, const char *map, int model_fd);
void ebpf_leave_out(struct ebpf *object, const char *program);

int ebpf_load(struct ebpf *object, struct error *error);

/* The descriptors are the object's. */
int ebpf_map_fd(const struct ebpf *object, const char *map);
int ebpf_program_fd(const struct ebpf *object, const char *program);

/* The entries of an array that has BPF_F_MMAPABLE. */
void *ebpf_map_array(struct ebpf *object, const char *map, struct error *error);

/* Attaches a program to the tracepoint that its section names. The error is ENOENT if there is none such. */
int ebpf_attach(struct ebpf *object, const char *program, struct error *error);

/* A program that is not attached is let be. */
void ebpf_detach(struct ebpf *object, const char *program);

/* Starts a pass of an iterator program. Returns a descriptor to read its output from, or -1. */
int ebpf_iterate(struct ebpf *object, const char *program);

/* How often the kernel has skipped the program, because it was running on that CPU already. */
uint64_t ebpf_skipped_runs(const struct ebpf *object, const char *program);

/* Runs a raw_tp program on a CPU, by an interrupt unless that is the caller's, and waits for it. */
int ebpf_run_on_cpu(int program_fd, int cpu);
